// The clock loop and the AXI4-Lite driver, behind the C interface that library.py loads.
// It is compiled after one of the design_*.h headers, which defines `Design`.
#include <chrono>
#include <memory>
#include <string>

#include "dram.h"
#include "recorder.h"
#include "wave_file.h"

namespace {

enum Outcome { DONE, RUNNING, HUNG, VIOLATION };
constexpr int RESET_CYCLES = 2, REGISTER_PATIENCE_CYCLES = 100;
// Python handles Ctrl-C only between calls.
constexpr std::chrono::milliseconds SLICE{100};

struct Bench {
  std::shared_ptr<WaveFile> waves;
  Design design;
  Dram dram;
  Recorder recorder;
  uint64_t half_period_ps, cycle = 0;
  std::string violation;

  Bench(uint32_t latency, const BankTiming* timing, int64_t back_pressure_seed, uint32_t junk_seed,
        const char* waves_path, uint64_t half_period_ps)
      : waves(std::make_shared<WaveFile>(waves_path)),
        design(junk_seed, *waves),
        dram(latency, timing, back_pressure_seed),
        half_period_ps(half_period_ps) {
    Design& d = design;
    d.s_axil_awvalid = d.s_axil_wvalid = d.s_axil_arvalid = 0;
    d.s_axil_bready = d.s_axil_rready = d.rst = 1;
    for (int i = 0; i < RESET_CYCLES; i++) tick([] {});
    d.rst = 0;
  }

  // One cycle; `sample` sees the outputs just before the edge.
  template <class Sample>
  void tick(Sample sample) {
    dram.drive(design, cycle);
    design.settle(2 * cycle * half_period_ps);
    if (!design.rst) {
      dram.observe(design, cycle);
      recorder.observe(design);
    }
    sample();
    design.rising_edge((2 * cycle + 1) * half_period_ps);
    cycle++;
  }

  Outcome write(uint32_t offset, uint32_t value) {
    Design& d = design;
    d.s_axil_awaddr = offset, d.s_axil_wdata = value, d.s_axil_wstrb = 0xF;
    bool address = true, data = true, answered = false;
    for (int i = 0; !answered; i++) {
      require(i < REGISTER_PATIENCE_CYCLES, "a register write got no response");
      d.s_axil_awvalid = address, d.s_axil_wvalid = data;
      tick([&] {
        answered = d.s_axil_bvalid;
        require(!answered || !(address || data), "a register write was answered early");
        address &= !d.s_axil_awready, data &= !d.s_axil_wready;
      });
    }
    return DONE;
  }

  Outcome read(uint32_t offset, uint32_t* value) {
    Design& d = design;
    d.s_axil_araddr = offset;
    bool address = true, answered = false;
    for (int i = 0; !answered; i++) {
      require(i < REGISTER_PATIENCE_CYCLES, "a register read got no response");
      d.s_axil_arvalid = address;
      tick([&] {
        answered = d.s_axil_rvalid, *value = d.s_axil_rdata;
        require(!answered || !address, "a register read was answered early");
        address &= !d.s_axil_arready;
      });
    }
    return DONE;
  }

  Outcome await_interrupt(int64_t patience_cycles) {
    const auto deadline = std::chrono::steady_clock::now() + SLICE;
    for (bool interrupted = false; !interrupted;) {
      tick([&] { interrupted = design.irq; });
      if (recorder.quiet_cycles() > patience_cycles) return HUNG;
      if (cycle % 64 == 0 && std::chrono::steady_clock::now() > deadline) return RUNNING;
    }
    require(dram.idle(), "the interrupt came with bursts outstanding");
    return DONE;
  }

  template <class Action>
  Outcome guard(Action action) {
    try {
      return action();
    } catch (const std::exception& error) {
      violation = "in cycle " + std::to_string(cycle) + " after power-on, " + error.what();
      return VIOLATION;
    }
  }
};

}  // namespace

#define EXPORT extern "C" __attribute__((visibility("default")))

EXPORT void* bench_open(uint32_t latency, const BankTiming* timing, int64_t back_pressure_seed,
                        uint32_t junk_seed, const char* waves_path, uint64_t half_period_ps) {
  return new Bench(latency, timing, back_pressure_seed, junk_seed, waves_path, half_period_ps);
}

// Gives the `errno` of a waveform that could not be written, or zero.
EXPORT int bench_close(Bench* bench) {
  const auto waves = bench->waves;
  delete bench;  // The design writes the last of its waveform as it goes.
  return waves->close();
}

// Prepares for a program: maps its DRAM and starts a new record.
EXPORT void bench_attach(Bench* bench, uint8_t* image, uint64_t bytes, uint32_t base) {
  bench->dram.attach(image, bytes, base);
  bench->recorder = {};
}

EXPORT int bench_write(Bench* bench, uint32_t offset, uint32_t value) {
  return bench->guard([&] { return bench->write(offset, value); });
}

EXPORT int bench_read(Bench* bench, uint32_t offset, uint32_t* value) {
  return bench->guard([&] { return bench->read(offset, value); });
}

EXPORT int bench_await_interrupt(Bench* bench, int64_t patience_cycles) {
  return bench->guard([&] { return bench->await_interrupt(patience_cycles); });
}

EXPORT void bench_bank_counts(Bench* bench, BankCounts* counts) {
  *counts = bench->dram.bank_counts();
}

EXPORT const char* bench_violation(Bench* bench) { return bench->violation.c_str(); }

EXPORT const int64_t* bench_events(Bench* bench, int engine, bool retirements, uint64_t* count) {
  const auto& events = (retirements ? bench->recorder.retirements : bench->recorder.starts)[engine];
  *count = events.size();
  return events.data();
}
