#pragma once

#include <cstdio>

#include "Arduino.h"

constexpr int NEO_GRB = 0, NEO_KHZ800 = 0;

struct Adafruit_NeoPixel {
  Adafruit_NeoPixel(int, int, int) {}
  void begin() {}
  void setBrightness(int) {}
  void setPixelColor(int led, uint32_t colour) { colours[led] = colour; }
  void show() {
    printf("leds %u", millis());
    for (uint32_t colour : colours) printf(" %06x", colour);
    puts("");
    spend(400);
  }
  uint32_t colours[10] = {};
};
