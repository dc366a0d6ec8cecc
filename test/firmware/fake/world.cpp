// Runs the sketch against ten simulated chips, charging each I2C byte its time on the bus.
//
// world SCENE SECONDS [MS:EVENT:ARGUMENT ...] prints "usb MICROSECONDS HEX" for each write.
// SCENE holds frames of 10 sensors, each as VL53L8CX_ResultsData, played in a loop at 15 Hz.

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <string>

#include "ring_bridge.ino"

struct Chip {
  bool powered = true, selected = true, ranging = false, stalled = false;
  uint8_t address = 0x29, settings[kData + 1] = {};
  size_t uploaded = 0, offset = 0;
  uint16_t where = 0;
  uint64_t startedUs = 0;
  VL53L8CX_ResultsData latched = {};
};

struct Happening {
  uint64_t us;
  std::string what, argument;
};

TwoWire Wire(i2c0, 0, 0), Wire1(i2c1, 0, 0);
SerialUSB Serial;
RP2040 rp2040;

static Chip chips[10];
static std::vector<VL53L8CX_ResultsData> scene;
static std::deque<Happening> happenings;
static std::deque<uint8_t> fromHost;
static uint64_t nowUs, endUs, fedUs, watchdogUs, usbFreeUs;
static bool warm, hung;

static void happen(const Happening &event) {
  const std::string &what = event.what, &argument = event.argument;
  const int number = atoi(argument.c_str());
  if (what == "cut") chips[number].powered = false;
  if (what == "stall") chips[number].stalled = true;
  if (what == "power") chips[number] = Chip{true, chips[number].selected};
  if (what == "clog") usbFreeUs = nowUs + 1000ull * number;
  if (what == "hang") hung = true;
  if (what == "warm") warm = true;
  for (int id = 0; what == "warm" && id < number; id++) chips[id].address = kFirstAddress + id;
  for (size_t at = 0; what == "host" && at < argument.size(); at += 2) {
    fromHost.push_back(std::stoi(argument.substr(at, 2), nullptr, 16));
  }
}

void spend(uint64_t microseconds) {
  do {
    nowUs += microseconds;
    if (watchdogUs && nowUs - fedUs > watchdogUs) printf("watchdog %u\n", unsigned(nowUs / 1000)), exit(0);
    if (nowUs > endUs) exit(0);
    for (; !happenings.empty() && happenings[0].us <= nowUs; happenings.pop_front()) happen(happenings[0]);
  } while (hung && microseconds);
}

uint32_t micros() { return spend(5), uint32_t(nowUs) - 25000000u; }  // wraps after 25 s
uint32_t millis() { return nowUs / 1000; }
void digitalWrite(int pin, int level) { chips[pin - kFirstLpnPin].selected = level; }

RP2040::resetReason_t RP2040::getResetReason() { return warm ? WDT_RESET : PWRON_RESET; }
void RP2040::wdt_begin(uint32_t ms) { watchdogUs = 1000ull * ms, wdt_reset(); }
void RP2040::wdt_reset() { fedUs = nowUs; }

int SerialUSB::available() { return fromHost.size(); }
int SerialUSB::read() {
  const int byte = fromHost.front();
  fromHost.pop_front();
  return byte;
}
int SerialUSB::availableForWrite() { return nowUs < usbFreeUs ? 0 : 256; }
size_t SerialUSB::write(const uint8_t *data, size_t size) {
  if (int(size) > availableForWrite()) spend(1000000);  // the real one waits as long
  printf("usb %llu ", static_cast<unsigned long long>(nowUs));
  for (size_t at = 0; at < size; at++) printf("%02x", data[at]);
  puts("");
  usbFreeUs = std::max(usbFreeUs, nowUs + 1000);
  return size;
}

Chip *TwoWire::transfer(uint8_t address, size_t size) {
  spend((size + 1) * 9 * 1000000ull / hz_ + 10);
  Chip *found = nullptr;
  for (Chip *chip = chips + 5 * bus_; running_ && chip < chips + 5 * bus_ + 5; chip++) {
    if (!chip->powered || !chip->selected || chip->address != address) continue;
    if (found) printf("collision %d\n", address), exit(0);
    found = chip;
  }
  return found;
}

void TwoWire::beginTransmission(uint8_t address) { address_ = address, buffer_.clear(), at_ = 0; }
size_t TwoWire::write(uint8_t byte) { return buffer_.push_back(byte), 1; }
size_t TwoWire::write(const uint8_t *data, size_t size) {
  buffer_.insert(buffer_.end(), data, data + size);
  return size;
}

uint8_t TwoWire::endTransmission(bool) {
  Chip *chip = transfer(address_, buffer_.size());
  if (!chip) return 4;
  chip->where = buffer_[1], chip->offset = 0;
  if (buffer_.size() == 2) return 0;
  chip->settings[chip->where] = buffer_[2];
  if (chip->where == kAddress) chip->address = buffer_[2];
  if (chip->where == kUpload) chip->uploaded += buffer_.size() - 2;
  if (chip->where == kBooted) chip->uploaded = chip->ranging = chip->stalled = false;
  if (chip->where == kZones) chip->settings[kHz] = 1;
  if (chip->where == kStart) {
    chip->ranging = chip->settings[kZones] == 64 && chip->settings[kMode] == 1;
    chip->startedUs = nowUs;
  }
  return 0;
}

size_t TwoWire::requestFrom(uint8_t address, size_t size) {
  Chip *chip = transfer(address, size);
  buffer_.assign(chip ? size : 0, 0), at_ = 0;
  if (!chip) return 0;
  const int id = chip - chips;
  if (chip->where == kBooted) buffer_[0] = chip->uploaded == kFirmwareBytes;
  if (chip->where == kStream && chip->ranging && !chip->stalled) {
    const double hz = chip->settings[kHz] * (1 + 0.001 * (id - 5));  // each has its own oscillator
    buffer_[0] = uint64_t((nowUs - chip->startedUs) * hz / 1e6), buffer_[1] = 1;
  }
  if (chip->where == kData) {
    if (!chip->offset) chip->latched = scene[(nowUs * 15 / 1000000 * 10 + id) % scene.size()];
    memcpy(buffer_.data(), reinterpret_cast<uint8_t *>(&chip->latched) + chip->offset, size);
    chip->offset += size;
  }
  return size;
}

int main(int count, char **words) {
  FILE *file = fopen(words[1], "rb");
  for (VL53L8CX_ResultsData data; fread(&data, sizeof(data), 1, file);) scene.push_back(data);
  endUs = atof(words[2]) * 1e6;
  for (int at = 3; at < count; at++) {
    unsigned ms;
    char what[16], argument[200] = "";
    sscanf(words[at], "%u:%15[a-z]:%199s", &ms, what, argument);
    happenings.push_back({1000ull * ms, what, argument});
  }
  spend(0);
  setup();
  for (;;) loop();
}
