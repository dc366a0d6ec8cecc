// Packets to and from the driver; docs/firmware.md specifies them.
#pragma once

#include <Arduino.h>
#include <string.h>

enum PacketKind : uint8_t { kFramePacket = 1, kHealthPacket = 2, kFeedbackPacket = 3 };

// The RP2040 is little-endian, as the protocol is, so these go on the wire as they are.
struct __attribute__((packed)) FramePayload {
  uint8_t sensor;
  uint16_t counter;
  uint32_t deviceUs;
  int16_t distancesMm[64];
  uint8_t statuses[64];
};

struct __attribute__((packed)) SensorReport {
  uint8_t state, starts;
  uint16_t errors;
};

template <uint8_t kCount>
struct __attribute__((packed)) HealthPayload {
  uint32_t uptimeS;
  uint16_t unsent;
  uint8_t resetCause, sensors;
  SensorReport reports[kCount];
};

struct __attribute__((packed)) FeedbackPayload {
  uint8_t sensor, gesture;
};

// Never waits for the host: a packet that does not fit in the queue is dropped whole, and counted.
class HostLink {
 public:
  uint16_t unsent = 0;

  template <typename Payload>
  void send(PacketKind kind, const Payload &payload) {
    if (!Serial) return;
    if (queued_ + sizeof(Packet<Payload>) > sizeof(queue_)) {
      unsent++;
      return;
    }
    const Packet<Payload> packet = buildPacket(kind, payload);
    memcpy(queue_ + queued_, &packet, sizeof(packet));
    queued_ += sizeof(packet);
    flush();
  }

  void flush() {
    if (!Serial) queued_ = 0;
    const size_t freeBytes = Serial.availableForWrite();
    if (!queued_ || !freeBytes) return;
    const size_t sent = Serial.write(queue_, queued_ < freeBytes ? queued_ : freeBytes);
    queued_ -= sent;
    memmove(queue_, queue_ + sent, queued_);
  }

  // Slides a window over the input until it holds an intact feedback packet.
  bool receive(FeedbackPayload &feedback) {
    for (int waiting = Serial.available(); waiting > 0; waiting--) {
      memmove(window_, window_ + 1, sizeof(window_) - 1);
      window_[sizeof(window_) - 1] = Serial.read();
      memcpy(&feedback, window_ + kHeaderBytes, sizeof(feedback));
      const Packet<FeedbackPayload> expected = buildPacket(kFeedbackPacket, feedback);
      if (memcmp(window_, &expected, sizeof(window_)) == 0) return true;
    }
    return false;
  }

 private:
  static constexpr size_t kHeaderBytes = 6;

  template <typename Payload>
  struct __attribute__((packed)) Packet {
    uint8_t header[kHeaderBytes];
    Payload payload;
    uint32_t crc;
  };

  template <typename Payload>
  static Packet<Payload> buildPacket(PacketKind kind, const Payload &payload) {
    static_assert(sizeof(Payload) <= 255, "the driver takes payloads of up to 255 bytes");
    Packet<Payload> packet = {{0xD5, 0x47, 1, kind, sizeof(Payload), 0}, payload, 0};
    packet.crc = crc32(reinterpret_cast<const uint8_t *>(&packet), kHeaderBytes + sizeof(Payload));
    return packet;
  }

  static uint32_t crc32(const uint8_t *data, size_t size) {
    uint32_t crc = 0xFFFFFFFF;
    while (size--) {
      crc ^= *data++;
      for (int bit = 0; bit < 8; bit++) crc = (crc >> 1) ^ (crc & 1 ? 0xEDB88320 : 0);
    }
    return ~crc;
  }

  uint8_t queue_[2560];  // one set and a health packet
  size_t queued_ = 0;
  uint8_t window_[sizeof(Packet<FeedbackPayload>)] = {};
};
