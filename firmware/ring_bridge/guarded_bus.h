// One sensor's view of an I2C bus, which keeps the sensor's library from hanging the ring.
#pragma once

#include <Wire.h>

// The library repeats an unanswered read for ever. After the first failure this reports
// every transfer as successful, with zeros, so that the call returns and its caller sees `failed`.
class GuardedBus : public TwoWire {
 public:
  // The base class is never begun: only `bus` touches the hardware.
  explicit GuardedBus(TwoWire &bus) : TwoWire(i2c0, 0, 1), bus_(bus) {}

  bool failed = false;
  // Called whenever the bus is free, so that the other sensors range during a long upload.
  void (*onIdle)() = nullptr;

  bool probeAddress(uint8_t address) {
    bus_.beginTransmission(address);
    bus_.write(uint8_t{0});  // a register address; an empty write would be bit-banged
    bus_.write(uint8_t{0});
    return bus_.endTransmission(true) == 0;
  }

  void beginTransmission(uint8_t address) override {
    if (onIdle) onIdle();
    if (!failed) bus_.beginTransmission(address);
  }

  size_t write(const uint8_t *data, size_t size) override {
    return failed ? size : bus_.write(data, size);
  }

  uint8_t endTransmission(bool stop) override {
    failed = failed || bus_.endTransmission(stop) != 0;
    return 0;
  }

  size_t requestFrom(uint8_t address, size_t size) override {
    failed = failed || bus_.requestFrom(address, size) != size;
    unread_ = size;
    return size;
  }

  int available() override { return unread_; }

  int read() override {
    unread_--;
    return failed ? 0 : bus_.read();
  }

 private:
  TwoWire &bus_;
  int unread_ = 0;
};
