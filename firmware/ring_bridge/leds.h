// Shows the operator which side saw which gesture, and where the ring is blind.
#pragma once

#include <Adafruit_NeoPixel.h>

#include "board.h"
#include "host_link.h"

class Leds {
 public:
  void begin() {
    strip_.begin();
    strip_.setBrightness(kLedBrightness);
  }

  void show(const FeedbackPayload &feedback) {
    if (feedback.sensor >= kSensors) return;
    gestures_[feedback.sensor] = feedback.gesture <= kOther ? feedback.gesture : kOther;
    shownMs_[feedback.sensor] = millis();
  }

  void update(const bool (&ranging)[kSensors]) {
    static constexpr uint32_t kColours[] = {0, 0xFF0000, 0x00FF00, 0x0000FF, 0xFFFFFF};
    bool changed = false;
    for (uint8_t led = 0; led < kSensors; led++) {
      if (millis() - shownMs_[led] >= kShowMs) gestures_[led] = 0;
      const uint32_t colour = gestures_[led] || ranging[led] ? kColours[gestures_[led]] : kAmber;
      changed |= colour != colours_[led];
      strip_.setPixelColor(led, colours_[led] = colour);
    }
    if (changed) strip_.show();
  }

 private:
  static constexpr uint8_t kOther = 4;
  static constexpr uint32_t kShowMs = 1000, kAmber = 0x402000;

  Adafruit_NeoPixel strip_{kSensors, kLedPin, NEO_GRB + NEO_KHZ800};
  uint8_t gestures_[kSensors] = {};
  uint32_t shownMs_[kSensors] = {}, colours_[kSensors] = {};
};
