// A whole system under Verilator. The caller owns its ROM, its DRAM and both ends of its serial port.
#include <cstdint>
#include <cstring>
#include <memory>

#include "Vdesign.h"
#include "verilated.h"

#define EXPORTED extern "C" __attribute__((visibility("default")))

struct System {
  VerilatedContext context;
  std::unique_ptr<Vdesign> top;
  const uint32_t *rom;
  uint8_t *dram;
};

// Every host that Verilator runs on is little-endian, so a port's bytes are in DRAM's order.
constexpr size_t WORD_BYTES = sizeof(Vdesign::dram_read_data);
constexpr int RESET_CYCLES = 16;

static void serve_memories(System &system) {
  Vdesign &top = *system.top;
  top.rom_data = system.rom[top.rom_address % ROM_WORDS];
  if (top.dram_write) {
    uint8_t *word = system.dram + top.dram_write_address * WORD_BYTES;
    const auto *data = reinterpret_cast<const uint8_t *>(&top.dram_write_data);
    for (size_t byte = 0; byte < WORD_BYTES; byte++)
      if (!(top.dram_write_mask >> byte & 1)) word[byte] = data[byte];
  }
  if (top.dram_read)
    std::memcpy(&top.dram_read_data, system.dram + top.dram_read_address * WORD_BYTES, WORD_BYTES);
}

static void tick(Vdesign &top) {
  top.clk = 0;
  top.eval();
  top.clk = 1;
  top.eval();
}

// What has no initial value, such as a scratchpad, starts with junk.
EXPORTED System *system_open(const uint32_t *rom, uint8_t *dram) {
  auto *system = new System;
  system->context.randReset(2);
  system->context.randSeed(1);
  system->top = std::make_unique<Vdesign>(&system->context);
  system->rom = rom;
  system->dram = dram;
  Vdesign &top = *system->top;
  top.serial_sink_valid = 0;
  top.serial_source_ready = 1;
  top.rst = 1;
  for (int cycle = 0; cycle < RESET_CYCLES; cycle++) tick(top);
  top.rst = 0;
  return system;
}

EXPORTED void system_close(System *system) { delete system; }

// Returns how many bytes it printed, which is at most one a cycle. `*typed_bytes` goes from how many
// there are to how many it took.
EXPORTED size_t system_run(System *system, size_t cycles, const uint8_t *typed, size_t *typed_bytes,
                           uint8_t *printed) {
  Vdesign &top = *system->top;
  size_t taken = 0, printed_bytes = 0;
  while (cycles--) {
    serve_memories(*system);
    if (top.serial_source_valid) printed[printed_bytes++] = top.serial_source_data;
    top.serial_sink_valid = taken < *typed_bytes && top.serial_sink_ready;
    if (top.serial_sink_valid) top.serial_sink_data = typed[taken++];
    tick(top);
  }
  *typed_bytes = taken;
  return printed_bytes;
}
