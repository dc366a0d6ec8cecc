// Ten VL53L8CX on a Raspberry Pi Pico, for the tofgesture driver. See docs/firmware.md.
// It is tested on the host against fake sensors, and has not run on hardware.

#include <Arduino.h>

#include "board.h"
#include "host_link.h"
#include "leds.h"
#include "sensor.h"

constexpr uint32_t kWatchdogMs = 2000, kStartTimeoutMs = 30000, kHealthMs = 500, kPollUs = 3000;
constexpr uint32_t kBusTimeoutMs = 25;
constexpr uint8_t kNoTarget = 255;

Sensor sensors[kSensors] = {{0}, {1}, {2}, {3}, {4}, {5}, {6}, {7}, {8}, {9}};
HostLink host;
Leds leds;
uint8_t resetCause = 0;
uint32_t lastLoopMs = 0;

uint8_t readResetCause() {
  switch (rp2040.getResetReason()) {
    case RP2040::PWRON_RESET:  // The RP2040 sets the same flag for a brown-out.
      return 1;
    case RP2040::WDT_RESET:
      return 2;
    default:
      return 0;
  }
}

void forwardFrame(uint8_t id) {
  static VL53L8CX_ResultsData results;
  uint32_t readyUs;
  if (!sensors[id].read(results, readyUs)) return;
  FramePayload frame = {id, sensors[id].counter, readyUs, {}, {}};
  for (int zone = 0; zone < 64; zone++) {
    frame.distancesMm[zone] = results.distance_mm[zone];
    frame.statuses[zone] = results.nb_target_detected[zone] ? results.target_status[zone] : kNoTarget;
  }
  host.send(kFramePacket, frame);
}

void reportHealth() {
  static uint32_t reportedMs = 0;
  static uint64_t uptimeMs = 0;
  const uint32_t elapsedMs = millis() - reportedMs;
  if (elapsedMs < kHealthMs) return;
  reportedMs += elapsedMs;
  uptimeMs += elapsedMs;
  HealthPayload<kSensors> health = {uint32_t(uptimeMs / 1000), host.unsent, resetCause, kSensors, {}};
  for (uint8_t id = 0; id < kSensors; id++) {
    health.reports[id] = {sensors[id].state, sensors[id].starts, sensors[id].errors};
  }
  host.send(kHealthPacket, health);
}

void updateLeds() {
  FeedbackPayload feedback;
  if (host.receive(feedback)) leds.show(feedback);
  bool ranging[kSensors];
  for (uint8_t id = 0; id < kSensors; id++) ranging[id] = sensors[id].state == Sensor::kRanging;
  leds.update(ranging);
}

// Everything but starting a sensor. It also runs between the transfers of a start.
void runBackgroundTasks() {
  static uint32_t polledUs = 0;
  host.flush();
  if (micros() - polledUs < kPollUs) return;
  for (uint8_t id = 0; id < kSensors; id++) forwardFrame(id);
  reportHealth();
  updateLeds();
  if (millis() - lastLoopMs < kStartTimeoutMs) rp2040.wdt_reset();
  polledUs = micros();
}

void setup() {
  resetCause = readResetCause();
  rp2040.wdt_begin(kWatchdogMs);
  Serial.begin(921600);
  leds.begin();
  for (int index = 0; index < 2; index++) {
    TwoWire &bus = index ? Wire1 : Wire;
    bus.setSDA(kSdaPins[index]);
    bus.setSCL(kSclPins[index]);
    bus.setClock(kI2cHz);
    bus.setTimeout(kBusTimeoutMs, true);  // true: clock a stuck bus free
    bus.begin();
  }
  for (Sensor &sensor : sensors) sensor.disable();
}

void loop() {
  for (Sensor &sensor : sensors) {
    lastLoopMs = millis();
    runBackgroundTasks();
    if (sensor.isStartDue()) sensor.start(runBackgroundTasks);
  }
}
