/* Registers and driver of the Tilewright accelerator. C99, with no library calls. */
#ifndef TILEWRIGHT_H
#define TILEWRIGHT_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TW_ISA_VERSION 1
#define TW_DRAM_BASE_ALIGNMENT 4096u
#define TW_ENTRY_ALIGNMENT 64u

/* Byte offsets of the registers. */
#define TW_REG_CONTROL                0x000u /* bit 0 starts; bit 1 clears done, the error and the interrupt; reads as 0 */
#define TW_REG_INTERRUPT_ENABLE       0x004u /* bit 0: hold `irq` high while done or error is set */
#define TW_REG_DRAM_BASE              0x008u /* added to every DRAM address; a multiple of 4096; fixed while busy */
#define TW_REG_ENTRY                  0x00cu /* the first instruction, from dram_base; a multiple of 64; fixed while busy */
#define TW_REG_STATUS                 0x010u /* bit 0 busy, 1 done, 2 error; bits 5:4 are 1 (illegal instruction) or 2 (bus error) */
#define TW_REG_DISPATCHED             0x014u /* instructions handed to the engines; the index of an illegal instruction */
#define TW_REG_CYCLES                 0x018u /* from the start command until `end` retires */
#define TW_REG_READ_BYTES             0x01cu /* bytes in every read beat, instruction fetch included */
#define TW_REG_WRITE_BYTES            0x020u /* bytes in every write beat */
#define TW_REG_COMPUTE_STEPS          0x024u /* cycles in which the compute pipeline was fed */
#define TW_REG_LOAD_STATE             0x028u /* bit 0 queued, 1 running; bits 5:2 its unmet waits */
#define TW_REG_LOAD_RETIRED           0x02cu /* instructions that it has retired */
#define TW_REG_LOAD_BUSY              0x030u /* cycles with an instruction started and not retired */
#define TW_REG_LOAD_STALL_LOAD        0x034u /* idle cycles with a wait for load */
#define TW_REG_LOAD_STALL_WEIGHTS     0x038u /* idle cycles with a wait for weights */
#define TW_REG_LOAD_STALL_COMPUTE     0x03cu /* idle cycles with a wait for compute */
#define TW_REG_LOAD_STALL_STORE       0x040u /* idle cycles with a wait for store */
#define TW_REG_LOAD_STALL_FETCH       0x044u /* idle cycles with an empty queue */
#define TW_REG_WEIGHTS_STATE          0x048u /* bit 0 queued, 1 running; bits 5:2 its unmet waits */
#define TW_REG_WEIGHTS_RETIRED        0x04cu /* instructions that it has retired */
#define TW_REG_WEIGHTS_BUSY           0x050u /* cycles with an instruction started and not retired */
#define TW_REG_WEIGHTS_STALL_LOAD     0x054u /* idle cycles with a wait for load */
#define TW_REG_WEIGHTS_STALL_WEIGHTS  0x058u /* idle cycles with a wait for weights */
#define TW_REG_WEIGHTS_STALL_COMPUTE  0x05cu /* idle cycles with a wait for compute */
#define TW_REG_WEIGHTS_STALL_STORE    0x060u /* idle cycles with a wait for store */
#define TW_REG_WEIGHTS_STALL_FETCH    0x064u /* idle cycles with an empty queue */
#define TW_REG_COMPUTE_STATE          0x068u /* bit 0 queued, 1 running; bits 5:2 its unmet waits */
#define TW_REG_COMPUTE_RETIRED        0x06cu /* instructions that it has retired */
#define TW_REG_COMPUTE_BUSY           0x070u /* cycles with an instruction started and not retired */
#define TW_REG_COMPUTE_STALL_LOAD     0x074u /* idle cycles with a wait for load */
#define TW_REG_COMPUTE_STALL_WEIGHTS  0x078u /* idle cycles with a wait for weights */
#define TW_REG_COMPUTE_STALL_COMPUTE  0x07cu /* idle cycles with a wait for compute */
#define TW_REG_COMPUTE_STALL_STORE    0x080u /* idle cycles with a wait for store */
#define TW_REG_COMPUTE_STALL_FETCH    0x084u /* idle cycles with an empty queue */
#define TW_REG_STORE_STATE            0x088u /* bit 0 queued, 1 running; bits 5:2 its unmet waits */
#define TW_REG_STORE_RETIRED          0x08cu /* instructions that it has retired */
#define TW_REG_STORE_BUSY             0x090u /* cycles with an instruction started and not retired */
#define TW_REG_STORE_STALL_LOAD       0x094u /* idle cycles with a wait for load */
#define TW_REG_STORE_STALL_WEIGHTS    0x098u /* idle cycles with a wait for weights */
#define TW_REG_STORE_STALL_COMPUTE    0x09cu /* idle cycles with a wait for compute */
#define TW_REG_STORE_STALL_STORE      0x0a0u /* idle cycles with a wait for store */
#define TW_REG_STORE_STALL_FETCH      0x0a4u /* idle cycles with an empty queue */

#define TW_CONTROL_START 0x1u
#define TW_CONTROL_CLEAR 0x2u
#define TW_STATUS_BUSY 0x1u
#define TW_STATUS_DONE 0x2u
#define TW_STATUS_ERROR 0x4u
#define TW_STATE_QUEUED 0x1u
#define TW_STATE_RUNNING 0x2u
#define TW_STATE_WAITS_FOR_LOAD 0x4u
#define TW_STATE_WAITS_FOR_WEIGHTS 0x8u
#define TW_STATE_WAITS_FOR_COMPUTE 0x10u
#define TW_STATE_WAITS_FOR_STORE 0x20u
#define TW_STATUS_FAULT(status) (((status) >> 4) & 3u)

typedef enum {
  TW_OK = 0,
  TW_ILLEGAL_INSTRUCTION = 1,
  TW_BUS_ERROR = 2,
  TW_BUSY = -1,      /* a program is still running */
  TW_IDLE = -2,      /* no program has been started since the last clear */
  TW_MISALIGNED = -3 /* dram_base or entry */
} tw_result;

/* The mapped address of the s_axil port. */
typedef volatile uint32_t *tw_device;

/* Any register, such as TW_REG_CYCLES. Counters hold until the next start. */
uint32_t tw_read(tw_device device, uint32_t offset);

/* Starts the program `entry` bytes into the image at bus address `dram_base`. Flush the host's
 * caches over the image first, and invalidate them before reading results. */
tw_result tw_start(tw_device device, uint32_t dram_base, uint32_t entry);

/* TW_BUSY, or how the program ended. */
tw_result tw_poll(tw_device device);

/* Polls up to `max_polls` times, and returns TW_BUSY if the program has not ended by then. */
tw_result tw_wait(tw_device device, uint32_t max_polls);

/* While enabled, `irq` is high from the end of a program until tw_clear or tw_start. */
void tw_enable_interrupt(tw_device device, int enable);
void tw_clear(tw_device device);

#ifdef __cplusplus
}
#endif

#endif
