// The design as Yosys's CXXRTL compiles it.
#pragma once

#include <cstdint>
#include <random>

#include "design.h"
#include "ports.h"
#include "wave_file.h"
#if WAVES
#include <cxxrtl/cxxrtl_vcd.h>
#endif

class Design {
  cxxrtl_design::p_tilewright top_;
  bool settles_in_one_pass_;
  WaveFile& file_;
#if WAVES
  cxxrtl::debug_items items_;
  cxxrtl::vcd_writer waves_;
#endif

  template <size_t Bits>
  static uint32_t& storage(cxxrtl::value<Bits>& port) { return port.data[0]; }
  template <size_t Bits>
  static uint32_t& storage(cxxrtl::wire<Bits>& port) { return port.curr.data[0]; }

 public:
#define BIND(name) uint32_t& name = storage(top_.MEMBER_##name);
  PORTS(BIND)

  Design(uint32_t junk_seed, WaveFile& file) : file_(file) {
    std::mt19937 random(junk_seed);
#define FILL(name) fill_with_junk(cxxrtl::debug_item(top_.name), random);
    MEMORIES(FILL)
    settles_in_one_pass_ = top_.eval();
    commit();
#if WAVES
    top_.debug_info(&items_, nullptr, "tilewright ");
    waves_.timescale(1, "ps");
    waves_.add_without_memories(items_);
#endif
  }

  // Makes the outputs valid for the cycle that the next edge ends. Registers change only at
  // `commit`, so one pass can give both these outputs and the next state.
  void settle(uint64_t time_ps) {
    if (WAVES || !settles_in_one_pass_) {
      clk = 0;
      top_.step();
      sample(time_ps);
    }
    top_.prev_p_clk.set(false);
    clk = 1;
    top_.eval();
  }

  void rising_edge(uint64_t time_ps) {
    commit();
    if (WAVES) top_.step();
    sample(time_ps);
  }

 private:
  // Naming the template here compiles it with this file, which is optimised.
  void commit() {
    cxxrtl::observer unused;
    top_.commit(unused);
  }

  static void fill_with_junk(const cxxrtl::debug_item& memory, std::mt19937& random) {
    const size_t chunks = (memory.width + 31) / 32, unused_bits = 32 * chunks - memory.width;
    for (size_t i = 0; i < chunks * memory.depth; i++)
      memory.curr[i] = uint32_t(random()) >> (i % chunks == chunks - 1 ? unused_bits : 0);
  }

  void sample(uint64_t time_ps) {
#if WAVES
    waves_.sample(time_ps);
    file_.write(waves_.buffer.data(), waves_.buffer.size());
    waves_.buffer.clear();
#endif
  }
};
