// The stm32duino class's interface and its habits, over the made-up registers of world.cpp.
#pragma once

#include <algorithm>

#include "Wire.h"

#define VL53L8CX_DEFAULT_I2C_ADDRESS ((uint16_t)0x52)
#define VL53L8CX_RESOLUTION_8X8 ((uint8_t)64U)
#define VL53L8CX_RANGING_MODE_CONTINUOUS ((uint8_t)1U)

enum Register : uint16_t { kStream, kAddress, kUpload, kBooted, kZones, kMode, kHz, kStart, kData };
constexpr size_t kFirmwareBytes = 86016;

struct VL53L8CX_ResultsData {
  int16_t distance_mm[64];
  uint8_t target_status[64];
  uint8_t nb_target_detected[64];
  uint8_t headers[64];
};

class VL53L8CX {
 public:
  VL53L8CX(TwoWire *bus, int lpn, int = -1) : bus_(bus), lpn_(lpn) {}

  int begin(uint16_t address = VL53L8CX_DEFAULT_I2C_ADDRESS) {
    off();
    digitalWrite(lpn_, HIGH);
    address_ = address;
    return 0;
  }
  void on() { digitalWrite(lpn_, HIGH), delay(10); }
  void off() { digitalWrite(lpn_, LOW), delay(10); }

  uint8_t set_i2c_address(uint16_t address) {
    const uint8_t status = put(kAddress, address >> 1);
    address_ = address;
    return status;
  }
  uint8_t init() {
    uint8_t status = put(kBooted, 0), chunk[DEFAULT_I2C_BUFFER_LEN] = {};
    delay(100);
    for (size_t at = 0; at < kFirmwareBytes; at += sizeof(chunk)) {
      status |= send(kUpload, chunk, sizeof(chunk), true);
    }
    return status | settle();
  }
  uint8_t set_resolution(uint8_t zones) { return put(kZones, zones) | settle(); }
  uint8_t set_ranging_mode(uint8_t mode) { return put(kMode, mode) | settle(); }
  uint8_t set_ranging_frequency_hz(uint8_t hz) { return put(kHz, hz) | settle(); }
  uint8_t start_ranging() { return stream_ = 0, put(kStart, 1) | settle(); }

  uint8_t check_data_ready(uint8_t *ready) {
    uint8_t head[4];
    const uint8_t status = get(kStream, head, sizeof(head));
    *ready = head[1] && head[0] != stream_;
    if (*ready) stream_ = head[0];
    return status;
  }
  uint8_t get_ranging_data(VL53L8CX_ResultsData *results) {
    return get(kData, reinterpret_cast<uint8_t *>(results), sizeof(*results));
  }

 private:
  uint8_t send(uint16_t where, const uint8_t *data, size_t size, bool stop) {
    const uint8_t head[] = {uint8_t(where >> 8), uint8_t(where)};
    bus_->beginTransmission(address_ >> 1);
    bus_->write(head, 2);
    bus_->write(data, size);
    return bus_->endTransmission(stop);
  }
  uint8_t put(uint16_t where, uint8_t value) { return send(where, &value, 1, true); }

  // Like the real one, it never gives up on a sensor that does not answer.
  uint8_t get(uint16_t where, uint8_t *data, size_t size) {
    while (send(where, nullptr, 0, false) != 0) {
    }
    for (size_t at = 0; at < size;) {
      bus_->requestFrom(address_ >> 1, std::min<size_t>(size - at, DEFAULT_I2C_BUFFER_LEN));
      while (bus_->available()) data[at++] = bus_->read();
    }
    return 0;
  }
  uint8_t settle() {
    uint8_t booted = 0;
    for (int tries = 0; tries < 200 && !booted; tries++) get(kBooted, &booted, 1), delay(10);
    return !booted;
  }

  TwoWire *bus_;
  int lpn_;
  uint16_t address_ = VL53L8CX_DEFAULT_I2C_ADDRESS;
  uint8_t stream_ = 0;
};
