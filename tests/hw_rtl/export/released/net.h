/* A model compiled by Tilewright for x86_64-unknown-linux-gnu.
 * Link its object file with the C maths library and the accelerator's driver, tilewright.c. */
#ifndef NET_MODEL_H
#define NET_MODEL_H

#include <stdint.h>

#include "tilewright.h"

#if TW_ISA_VERSION != 1
#error "the driver and the model are for different versions of the accelerator"
#endif

#ifdef __cplusplus
extern "C" {
#endif

#define NET_FORMAT_VERSION 1
#define NET_MEMORY_BYTES 4096u
#define NET_MEMORY_ALIGNMENT 4096u
#define NET_BAD_INDEX (-100) /* an index that came from data was out of range */

/* A: [4, 8], row-major */
#define NET_INPUT0_ELEMENTS 32u
#define NET_INPUT0_SCALE 7.81250000e-03f
#define NET_INPUT0_ZERO_POINT (0)

/* C: [4, 8], row-major */
#define NET_OUTPUT0_ELEMENTS 32u
#define NET_OUTPUT0_SCALE 7.81250000e-03f
#define NET_OUTPUT0_ZERO_POINT (0)

/* Puts the weights and instructions into `memory`. Call it once. The accelerator sees the same bytes
 * at `bus_address`, so they must be uncached or coherent. */
void net_load(void *memory);

/* Runs one sample. Returns 0, NET_BAD_INDEX or the driver's tw_result. */
int32_t net_run(const int8_t *input0, int8_t *output0, void *memory, tw_device device, uint32_t bus_address);

#ifdef __cplusplus
}
#endif

#endif
