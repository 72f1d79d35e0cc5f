// SPDX-License-Identifier: BSD-3-Clause
// The parameters of the timing model, in nanoseconds and bytes. Each is taken from a standard,
// fitted on a published measurement, or assumed. bench/published.py has the measurements:
// A is a set of perftest runs, and B the HERD paper. Nothing here is fitted on its set C.
#pragma once

namespace mlx4sim::price {

// From the adapter's request for host memory until the first bytes are back. A store crosses the
// bus in half of it. Fitted on A: a write that is not inline, with its two reads, against one that
// is.
inline constexpr double dma_read = 335;

// Through the sending adapter, the cable and the receiving adapter. Fitted on A: a read against a
// write.
inline constexpr double hop = 495;

// What each 64 bytes of a BlueFlame copy add to its latency. Fitted on A: inline writes by size.
inline constexpr double pushed_chunk = 65;

// An adapter stores a whole packet before it passes it on, at this much for each byte. Fitted on A:
// the slope of the latency up to the MTU, less the buses' and the link's shares.
inline constexpr double buffered_byte = 0.1;

// A QP does one thing at a time. It takes a turn for a doorbell, for a WQE, for a response, and
// for a request that it cannot serve without reading memory. Fitted on A: the rates of one QP.
inline constexpr double qp_turn = 88;

// The adapter has one pipeline for what it sends and one for what it receives (assumed). A message
// occupies each for this long. Fitted on B: the rates of short writes, inbound and outbound.
inline constexpr double message = 27.5;

// And for this much longer with each gather or scatter entry, receive WQE and CQE. Fitted on B: the
// rates of reads.
inline constexpr double descriptor = 14;

// What the bus takes, beyond the bytes, to hand the adapter a doorbell, 64 bytes of a WQE or a
// gathered buffer. Fitted on B: outbound writes by the size of the WQE, and not inline.
inline constexpr double bus_transaction = 8.3;

// The QPs whose state the sending pipeline caches. A miss stalls it for one DMA read (assumed).
// Fitted on B: the rate over 256 QPs.
inline constexpr unsigned sending_qps = 128;

// The same for the receiving pipeline. Assumed: B shows only that it is no less.
inline constexpr unsigned receiving_qps = 256;

// The share of the link that flow control leaves to packets. Fitted on A: the longest writes.
inline constexpr double link_efficiency = 0.974;

// The same for the bus. Assumed.
inline constexpr double bus_efficiency = 0.95;

// The most bytes in a PCIe write, in a read request and in a read's completion. Assumed: they are
// the usual ones of a Xeon.
inline constexpr unsigned bus_write_size = 256;
inline constexpr unsigned bus_request_size = 512;
inline constexpr unsigned bus_completion_size = 128;

// From the PCI Express specifications, by generation: a lane's bytes in a nanosecond, and the bytes
// around a request and around a completion.
struct bus_generation {
    double lane_rate;
    unsigned request_header, completion_header;
};
inline constexpr bus_generation bus_generations[] = {
    {0.25, 24, 20}, {0.5, 24, 20}, {128.0 / 130, 26, 22}};

// From the InfiniBand specification: a lane's bytes in a nanosecond, and the headers.
inline constexpr double sdr_lane_rate = 0.25; // DDR has twice that, and QDR four times
inline constexpr double fdr_lane_rate = 14.0625 * 64 / 66 / 8;
inline constexpr unsigned infiniband_header = 26; // LRH, BTH and both CRCs
inline constexpr unsigned global_header = 40;
inline constexpr unsigned datagram_header = 8;
inline constexpr unsigned xrc_header = 4;
inline constexpr unsigned rdma_header = 16;
inline constexpr unsigned atomic_header = 28;
inline constexpr unsigned ack_header = 4;

// From IEEE 802.3, for 40 Gb/s. The header is the frame with its gap, and RoCE's BTH and CRC.
inline constexpr double ethernet_rate = 5;
inline constexpr unsigned ethernet_header = 54;

} // namespace mlx4sim::price
