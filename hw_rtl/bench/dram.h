// The DRAM that design/top.py describes, as an AXI4 slave that also checks its master.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <deque>
#include <optional>
#include <random>
#include <stdexcept>
#include <string>
#include <tuple>
#include <vector>

#include "banks.h"

inline void require(bool holds, const char* rule) {
  if (!holds) throw std::runtime_error(rule);
}

// What a master offers must stay as it is until the slave takes it.
template <class Payload>
class Channel {
  std::optional<Payload> offered_;

 public:
  bool transfers(bool valid, bool ready, const Payload& payload, const char* rule) {
    require(!offered_ || (valid && payload == *offered_), rule);
    offered_ = valid && !ready ? std::optional(payload) : std::nullopt;
    return valid && ready;
  }
};

// Pauses that come in spells, so that both rare and long stalls occur.
class BackPressure {
  bool enabled_;
  std::mt19937 random_;
  std::array<uint32_t, 5> percent_{};

 public:
  enum Signal { ARREADY, AWREADY, RVALID, WREADY, BVALID };

  explicit BackPressure(int64_t seed) : enabled_(seed >= 0), random_(seed) {}
  bool enabled() const { return enabled_; }
  uint32_t draw() { return random_(); }

  bool allows(Signal signal) {
    if (!enabled_) return true;
    static constexpr uint32_t levels[] = {0, 10, 50, 90};
    if (draw() % 128 == 0) percent_[signal] = levels[draw() % 4];
    return draw() % 100 >= percent_[signal];
  }
};

class Dram {
  static constexpr int OKAY = 0, SLVERR = 2, INCR = 1;
  using Word = std::array<uint8_t, BUS_BYTES>;
  using Address = std::array<uint32_t, 4>;  // addr, len, size, burst
  using Strobes = std::array<uint8_t, (BUS_BYTES + 7) / 8>;
  using Beat = std::tuple<Word, Strobes, bool>;  // data, strobes, last

  struct Burst {
    bool writes;
    uint32_t address, beats, beat_bytes;
    uint64_t due_cycle;
    std::vector<std::pair<uint32_t, uint8_t>> written = {};
    bool failed = false;
  };

  uint32_t latency_;
  std::optional<Banks> banks_;
  BackPressure pressure_;
  uint8_t* image_ = nullptr;
  uint64_t image_bytes_ = 0;
  uint32_t base_ = 0;
  std::deque<Burst> queue_, responses_;
  Channel<Address> ar_, aw_;
  Channel<Beat> w_;
  bool holds_read_ = false, holds_response_ = false, saw_write_data_ = false;

 public:
  // With a `timing`, banks take the place of the fixed latency.
  Dram(uint32_t latency, const BankTiming* timing, int64_t back_pressure_seed)
      : latency_(latency), pressure_(back_pressure_seed) {
    if (timing) banks_.emplace(*timing);
  }

  void attach(uint8_t* image, uint64_t bytes, uint32_t base) {
    image_ = image, image_bytes_ = bytes, base_ = base;
    if (banks_) banks_->restart();
  }

  BankCounts bank_counts() const { return banks_ ? banks_->counts() : BankCounts{}; }

  bool idle() const { return queue_.empty() && responses_.empty(); }

  // Sets the design's inputs for a cycle, from the state at its beginning.
  void drive(Design& d, uint64_t cycle) {
    const bool room = queue_.size() < OUTSTANDING_BURSTS;
    const bool due = !queue_.empty() && queue_.front().due_cycle <= cycle;
    // AXI lets a slave wait for write data before it takes the address.
    const bool patient = pressure_.enabled() && !saw_write_data_;
    d.m_axi_arready = room && pressure_.allows(BackPressure::ARREADY);
    d.m_axi_awready = room && !patient && pressure_.allows(BackPressure::AWREADY);
    d.m_axi_wready = due && queue_.front().writes && pressure_.allows(BackPressure::WREADY);
    d.m_axi_rid = d.m_axi_bid = 0;
    if (!holds_read_) {
      d.m_axi_rvalid = due && !queue_.front().writes && pressure_.allows(BackPressure::RVALID);
      drive_read_data(d);
    }
    if (!holds_response_) {
      d.m_axi_bvalid = !responses_.empty() && pressure_.allows(BackPressure::BVALID);
      d.m_axi_bresp = d.m_axi_bvalid && responses_.front().failed ? SLVERR : OKAY;
    }
  }

  // Acts on the transfers of a cycle, once the design's outputs have settled.
  void observe(Design& d, uint64_t cycle) {
    holds_read_ = d.m_axi_rvalid && !d.m_axi_rready;
    holds_response_ = d.m_axi_bvalid && !d.m_axi_bready;
    saw_write_data_ = d.m_axi_wvalid;
    if (d.m_axi_bvalid && d.m_axi_bready) complete_write();
    if (d.m_axi_rvalid && d.m_axi_rready) advance();

    Beat beat{{}, {}, bool(d.m_axi_wlast)};
    std::memcpy(std::get<0>(beat).data(), &d.m_axi_wdata, BUS_BYTES);
    std::memcpy(std::get<1>(beat).data(), &d.m_axi_wstrb, sizeof(Strobes));
    if (w_.transfers(d.m_axi_wvalid, d.m_axi_wready, beat, "W changed before WREADY")) take(beat);

    const Address read{d.m_axi_araddr, d.m_axi_arlen, d.m_axi_arsize, d.m_axi_arburst};
    const Address write{d.m_axi_awaddr, d.m_axi_awlen, d.m_axi_awsize, d.m_axi_awburst};
    require(!(d.m_axi_arvalid && d.m_axi_awvalid), "AR and AW are offered together");
    if (ar_.transfers(d.m_axi_arvalid, d.m_axi_arready, read, "AR changed before ARREADY"))
      accept(false, read, cycle);
    if (aw_.transfers(d.m_axi_awvalid, d.m_axi_awready, write, "AW changed before AWREADY"))
      accept(true, write, cycle);
  }

 private:
  bool holds(uint32_t address, uint32_t bytes) const {
    return uint64_t(uint32_t(address - base_)) + bytes <= image_bytes_;
  }

  void accept(bool writes, const Address& request, uint64_t cycle) {
    const auto [address, length, size, kind] = request;
    const uint32_t beats = length + 1, beat_bytes = 1u << size;
    require(kind == INCR, "a burst is not INCR");
    require(beats <= BURST_BEATS, "a burst has too many beats");
    require(beat_bytes <= BUS_BYTES, "a beat is wider than the bus");
    require(address % beat_bytes == 0, "a burst is not aligned to its beats");
    require(address % 4096 + beats * beat_bytes <= 4096, "a burst crosses 4 KiB");
    const uint64_t due = banks_
                             ? banks_->first_beat(cycle, address - base_, beats, beat_bytes, writes)
                             : cycle + latency_;
    queue_.push_back({writes, address, beats, beat_bytes, due});
  }

  void drive_read_data(Design& d) {
    // Lanes that carry nothing hold junk, so that a design which uses them goes wrong.
    Word word;
    word.fill(pressure_.enabled() ? pressure_.draw() : 0xA5);
    d.m_axi_rlast = d.m_axi_rresp = 0;
    if (d.m_axi_rvalid) {
      const Burst& burst = queue_.front();
      d.m_axi_rlast = burst.beats == 1;
      if (holds(burst.address, burst.beat_bytes))
        std::memcpy(&word[burst.address % BUS_BYTES], image_ + (burst.address - base_),
                    burst.beat_bytes);
      else
        d.m_axi_rresp = SLVERR;
    }
    std::memcpy(static_cast<void*>(&d.m_axi_rdata), word.data(), BUS_BYTES);
  }

  void take(const Beat& beat) {
    const auto& [data, strobes, last] = beat;
    Burst& burst = queue_.front();
    require(last == (burst.beats == 1), "WLAST is not on exactly the last beat");
    for (uint32_t lane = 0; lane < BUS_BYTES; lane++) {
      if (!(strobes[lane / 8] >> lane % 8 & 1)) continue;
      const uint32_t offset = lane - burst.address % BUS_BYTES, address = burst.address + offset;
      require(offset < burst.beat_bytes, "a strobe lies outside its beat");
      if (holds(address, 1))
        burst.written.emplace_back(address - base_, data[lane]);
      else
        burst.failed = true;
    }
    advance();
  }

  void advance() {
    Burst& burst = queue_.front();
    burst.address += burst.beat_bytes;
    if (--burst.beats) return;
    if (burst.writes) responses_.push_back(std::move(burst));
    queue_.pop_front();
  }

  // AXI promises that a write is visible only once it has been answered.
  void complete_write() {
    for (auto [offset, value] : responses_.front().written) image_[offset] = value;
    responses_.pop_front();
  }
};
