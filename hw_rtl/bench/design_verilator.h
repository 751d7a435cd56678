// The design as Verilator compiles it.
#pragma once

#include <cstdint>
#include <memory>

#include "Vdesign.h"
#include "ports.h"
#include "verilated.h"
#include "wave_file.h"
#if WAVES
#include "verilated_vcd_c.h"

// Verilator's own file would abort the process on a full disk.
struct WaveSink : VerilatedVcdFile {
  WaveFile& file;
  explicit WaveSink(WaveFile& file) : file(file) {}
  bool open(const std::string&) override { return true; }
  void close() override {}
  ssize_t write(const char* text, ssize_t size) override { return file.write(text, size), size; }
};
#endif

class Design {
  std::unique_ptr<VerilatedContext> context_;
  Vdesign top_{context_.get()};
  WaveFile& file_;
#if WAVES
  WaveSink sink_{file_};
  VerilatedVcdC waves_{&sink_};
#endif

  static VerilatedContext* make_context(uint32_t junk_seed) {
    auto* context = new VerilatedContext;
    context->threads(1);
    context->randReset(2);
    context->randSeed(junk_seed % INT32_MAX + 1);  // Zero would ask for a different seed each run.
    context->traceEverOn(WAVES);
    return context;
  }

 public:
#define BIND(name) decltype(top_.name) name = top_.name;
  PORTS(BIND)

  Design(uint32_t junk_seed, WaveFile& file) : context_(make_context(junk_seed)), file_(file) {
#if WAVES
    top_.trace(&waves_, 99);
    waves_.open("waves.vcd");
#endif
  }

  // Verilator's destructors use the thread's latest context, which may be another design's.
  ~Design() { Verilated::threadContextp(context_.get()); }

  // Makes the outputs valid for the cycle that the next edge ends.
  void settle(uint64_t time_ps) { drive_clock(0, time_ps); }
  void rising_edge(uint64_t time_ps) { drive_clock(1, time_ps); }

 private:
  void drive_clock(int level, uint64_t time_ps) {
    clk = level;
    top_.eval();
#if WAVES
    waves_.dump(time_ps);
#endif
  }
};
