#include "tilewright.h"

/* Define both where the registers need more than a plain load and store, such as barriers. */
#ifndef TW_LOAD
#define TW_LOAD(device, offset) ((device)[(offset) / 4])
#define TW_STORE(device, offset, value) ((device)[(offset) / 4] = (value))
#endif

uint32_t tw_read(tw_device device, uint32_t offset) { return TW_LOAD(device, offset); }

tw_result tw_start(tw_device device, uint32_t dram_base, uint32_t entry) {
  if (dram_base % TW_DRAM_BASE_ALIGNMENT || entry % TW_ENTRY_ALIGNMENT) return TW_MISALIGNED;
  if (tw_poll(device) == TW_BUSY) return TW_BUSY;
  TW_STORE(device, TW_REG_DRAM_BASE, dram_base);
  TW_STORE(device, TW_REG_ENTRY, entry);
  TW_STORE(device, TW_REG_CONTROL, TW_CONTROL_CLEAR | TW_CONTROL_START);
  return TW_OK;
}

tw_result tw_poll(tw_device device) {
  const uint32_t status = tw_read(device, TW_REG_STATUS);
  if (status & TW_STATUS_BUSY) return TW_BUSY;
  if (status & TW_STATUS_ERROR) return (tw_result)TW_STATUS_FAULT(status);
  return status & TW_STATUS_DONE ? TW_OK : TW_IDLE;
}

tw_result tw_wait(tw_device device, uint32_t max_polls) {
  tw_result result = TW_BUSY;
  while (result == TW_BUSY && max_polls--) result = tw_poll(device);
  return result;
}

void tw_enable_interrupt(tw_device device, int enable) {
  TW_STORE(device, TW_REG_INTERRUPT_ENABLE, enable != 0);
}

void tw_clear(tw_device device) { TW_STORE(device, TW_REG_CONTROL, TW_CONTROL_CLEAR); }
