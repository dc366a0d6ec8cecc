// arduino-pico's TwoWire, with the same methods virtual.
#pragma once

#include <vector>

#include "Arduino.h"

constexpr int i2c0 = 0, i2c1 = 1;

class TwoWire {
 public:
  TwoWire(int bus, int, int) : bus_(bus) {}
  bool setSDA(int pin) { return sdaValid_ = pin % 4 == 2 * bus_; }
  bool setSCL(int pin) { return sclValid_ = pin % 4 == 2 * bus_ + 1; }
  void setTimeout(uint32_t, bool) {}
  virtual void setClock(uint32_t hz) { hz_ = hz; }
  virtual void begin() { running_ = sdaValid_ && sclValid_; }
  virtual void beginTransmission(uint8_t address);
  virtual size_t write(uint8_t byte);
  virtual size_t write(const uint8_t *data, size_t size);
  virtual uint8_t endTransmission(bool stop);
  virtual size_t requestFrom(uint8_t address, size_t size);
  virtual int available() { return buffer_.size() - at_; }
  virtual int read() { return available() ? buffer_[at_++] : -1; }

 private:
  struct Chip *transfer(uint8_t address, size_t size);

  int bus_;
  bool sdaValid_ = false, sclValid_ = false, running_ = false;
  uint32_t hz_ = 100000;
  uint8_t address_ = 0;
  std::vector<uint8_t> buffer_;
  size_t at_ = 0;
};
extern TwoWire Wire, Wire1;
