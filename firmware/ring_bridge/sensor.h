// One VL53L8CX: addressing, start-up, ranging and failure.
#pragma once

#include <vl53l8cx.h>

#include "board.h"
#include "guarded_bus.h"

#if !defined(VL53L8CX_DISABLE_AMBIENT_PER_SPAD) || !defined(VL53L8CX_DISABLE_SIGNAL_PER_SPAD)
#error "Ten untrimmed sensors overload the buses: build with the flags in firmware/platformio.ini"
#endif

class Sensor {
 public:
  enum State : uint8_t { kStarting, kRanging, kAbsent, kNotRanging };

  State state = kStarting;
  uint8_t starts = 0;
  uint16_t errors = 0;
  uint16_t counter = 0;

  Sensor(uint8_t id)
      : address_(kFirstAddress + id),
        bus_(id < kSensorsPerBus ? Wire : Wire1),
        chip_(&bus_, kFirstLpnPin + id) {}

  // Only a ranging or starting sensor has LPn high, so that two never share the default address.
  void disable() {
    chip_.begin();
    chip_.off();
  }

  bool isStartDue() const {
    return state == kStarting || (state != kRanging && millis() - lastMs_ >= retryMs_);
  }

  // Takes seconds, during which it calls `onIdle` between transfers.
  void start(void (*onIdle)()) {
    bus_.failed = false;
    if (!claimAddress()) return fail(kAbsent);
    state = kStarting;
    starts++;
    bus_.onIdle = onIdle;
    const bool ranging = isOk(chip_.init()) &&
                         isOk(chip_.set_resolution(VL53L8CX_RESOLUTION_8X8)) &&
                         isOk(chip_.set_ranging_mode(VL53L8CX_RANGING_MODE_CONTINUOUS)) &&
                         isOk(chip_.set_ranging_frequency_hz(kRateHz)) &&
                         isOk(chip_.start_ranging());
    bus_.onIdle = nullptr;
    if (!ranging) {
      errors++;
      return fail(kNotRanging);
    }
    state = kRanging;
    lastMs_ = millis();
  }

  // Whether a new frame is now in `results`, with the time at which it was found ready.
  bool read(VL53L8CX_ResultsData &results, uint32_t &readyUs) {
    if (state != kRanging || millis() - lastMs_ < kPollDelayMs) return false;
    uint8_t ready = 0;
    bus_.failed = false;
    bool success = isOk(chip_.check_data_ready(&ready));
    readyUs = micros();
    if (success && ready) {
      counter++;  // also for a frame that cannot be read, so that the host counts it lost
      success = isOk(chip_.get_ranging_data(&results));
    }
    if (success && ready) {
      lastMs_ = millis();
      retryMs_ = 0;
      failures_ = 0;
      return true;
    }
    errors += !success;
    failures_ = success ? 0 : failures_ + 1;
    if (failures_ >= kMaxFailures) {
      fail(kAbsent);
    } else if (millis() - lastMs_ > kStalledMs) {
      fail(kNotRanging);
    }
    return false;
  }

 private:
  static constexpr uint32_t kPollDelayMs = 40, kStalledMs = 1000;
  static constexpr uint32_t kRetryMs = 2000, kMaxRetryMs = 30000;
  static constexpr uint8_t kMaxFailures = 3;

  bool isOk(uint8_t status) const { return status == 0 && !bus_.failed; }

  // An address outlives a reset of the Pico but not a power cut, so it may be either.
  bool claimAddress() {
    chip_.on();
    if (bus_.probeAddress(address_)) {
      chip_.begin(address_ << 1);
      return true;
    }
    if (!bus_.probeAddress(VL53L8CX_DEFAULT_I2C_ADDRESS >> 1)) return false;
    chip_.begin(VL53L8CX_DEFAULT_I2C_ADDRESS);
    return isOk(chip_.set_i2c_address(address_ << 1));
  }

  // Uploads to a sensor that keeps failing are spaced out, as each one loads the bus.
  void fail(State reason) {
    chip_.off();
    state = reason;
    lastMs_ = millis();
    failures_ = 0;
    retryMs_ = reason == kAbsent ? kRetryMs : retryMs_ * 2 + kRetryMs;
    if (retryMs_ > kMaxRetryMs) retryMs_ = kMaxRetryMs;
  }

  const uint8_t address_;
  GuardedBus bus_;
  VL53L8CX chip_;
  uint32_t lastMs_ = 0, retryMs_ = 0;
  uint8_t failures_ = 0;
};
