// The parts of the arduino-pico core that the sketch uses, on a simulated clock.
#pragma once

#include <cstddef>
#include <cstdint>

enum { LOW, HIGH, INPUT, OUTPUT };

void spend(uint64_t microseconds);
uint32_t micros();
uint32_t millis();
inline void delay(uint32_t ms) { spend(1000ull * ms); }
inline void pinMode(int, int) {}
void digitalWrite(int pin, int level);

struct SerialUSB {
  void begin(unsigned long) {}
  explicit operator bool() { return true; }
  int available();
  int read();
  int availableForWrite();
  size_t write(const uint8_t *data, size_t size);
};
extern SerialUSB Serial;

struct RP2040 {
  enum resetReason_t { UNKNOWN_RESET, PWRON_RESET, WDT_RESET };
  resetReason_t getResetReason();
  void wdt_begin(uint32_t ms);
  void wdt_reset();
};
extern RP2040 rp2040;
