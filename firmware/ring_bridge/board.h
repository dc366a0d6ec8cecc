// The wiring of a Raspberry Pi Pico. Numbers are GPIOs.
#pragma once

#include <stdint.h>

constexpr uint8_t kSensors = 10;
constexpr uint8_t kSensorsPerBus = 5;
constexpr uint8_t kSdaPins[2] = {4, 2};
constexpr uint8_t kSclPins[2] = {5, 3};
constexpr uint8_t kFirstLpnPin = 6;  // sensor n's LPn is on GP(6 + n)
constexpr uint8_t kLedPin = 22;      // LED n sits beside sensor n
constexpr uint8_t kLedBrightness = 64;

// One core reads both buses in turn, and 400 kHz would not carry ten sensors.
constexpr uint32_t kI2cHz = 1000000;
constexpr uint8_t kFirstAddress = 0x30;  // 7-bit
constexpr uint8_t kRateHz = 15;
