// The banked DRAM of sim/timing/banks.py, which explains the rules.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

// build.py lists the fields, from the Python classes of the same names.
struct BankTiming {
  int64_t BANK_TIMING_FIELDS;
};
struct BankCounts {
  int64_t BANK_COUNT_FIELDS;
};

class Banks {
  static constexpr int64_t CLOSED = -1, NOT_YET = -1;
  enum Cause { REFRESH, ACTIVATION, CONFLICT, TURNAROUND, CAUSES };

  BankTiming t_;
  int64_t first_cycle_ = NOT_YET, next_refresh_;
  std::vector<int64_t> open_rows_, may_close_;
  int64_t may_command_ = 0, may_access_ = 0, may_read_ = 0, may_write_ = 0, may_activate_ = 0;
  int64_t may_change_bank_ = 0, last_bank_ = 0;
  std::array<int64_t, 4> window_ends_{};
  int64_t hits_ = 0, misses_ = 0, conflicts_ = 0;
  int64_t bus_free_ = 0;
  std::array<int64_t, CAUSES> delays_{}, lost_{};

 public:
  explicit Banks(const BankTiming& timing)
      : t_(timing),
        next_refresh_(timing.refresh_interval),
        open_rows_(timing.banks, CLOSED),
        may_close_(timing.banks, 0) {}

  void restart() { *this = Banks(t_); }

  int64_t first_beat(int64_t cycle, int64_t address, int64_t beats, int64_t beat_bytes,
                     bool writes) {
    if (first_cycle_ == NOT_YET) first_cycle_ = cycle;
    const int64_t arrival = (cycle - first_cycle_) * t_.cycle + t_.arrival;
    const int64_t start = address, stop = address + beats * beat_bytes;
    int64_t due = 0;
    while (address < stop) {
      const int64_t row = address / t_.row_bytes, end = std::min(stop, (row + 1) * t_.row_bytes);
      const int64_t accesses = (end - 1) / t_.access_bytes - address / t_.access_bytes + 1;
      const int64_t first = first_access(arrival, row, writes);
      const int64_t last = first + (accesses - 1) * t_.access_to_access;
      note_access(last, row % t_.banks, writes);
      due = std::max({due, first - (address - start) / beat_bytes * t_.cycle,
                      last - (end - 1 - start) / beat_bytes * t_.cycle});
      address = end;
    }
    due += writes ? t_.write_to_done : t_.read_to_done;
    blame(std::max<int64_t>(due - bus_free_, 0));
    bus_free_ = std::max(due, bus_free_) + beats * t_.cycle;
    return first_cycle_ + (due + t_.cycle - 1) / t_.cycle;
  }

  BankCounts counts() const {
    BankCounts counts;
    counts.hits = hits_, counts.misses = misses_, counts.conflicts = conflicts_;
    counts.activation_cycles = lost_[ACTIVATION] / t_.cycle;
    counts.conflict_cycles = lost_[CONFLICT] / t_.cycle;
    counts.turnaround_cycles = lost_[TURNAROUND] / t_.cycle;
    counts.refresh_cycles = lost_[REFRESH] / t_.cycle;
    return counts;
  }

 private:
  void blame(int64_t idle) {
    for (int cause = 0; cause < CAUSES; cause++) {
      const int64_t lost = std::min(delays_[cause], idle);
      lost_[cause] += lost, delays_[cause] = 0, idle -= lost;
    }
  }

  int64_t first_access(int64_t arrival, int64_t row, bool writes) {
    int64_t start = std::max(arrival, may_command_);
    int64_t unhindered = std::max(arrival, may_access_);
    const int64_t bank = row % t_.banks;
    if (bank != last_bank_ && start < may_change_bank_) {
      start = may_change_bank_;
      delays_[TURNAROUND] += std::max<int64_t>(start - unhindered, 0);
      unhindered = std::max(unhindered, start);
    }
    while (0 < next_refresh_ && next_refresh_ <= start) start = std::max(start, refresh());
    const int64_t refreshed = std::max(unhindered, start);
    delays_[REFRESH] += refreshed - unhindered;

    int64_t opened = refreshed;
    if (open_rows_[bank] == row) {
      hits_++;
    } else if (open_rows_[bank] == CLOSED) {
      opened = std::max(refreshed, activate(start, bank, row));
      misses_++, delays_[ACTIVATION] += opened - refreshed;
    } else {
      const int64_t closed = std::max(start, may_close_[bank]) + t_.close_to_activate;
      opened = std::max(refreshed, activate(closed, bank, row));
      conflicts_++, delays_[CONFLICT] += opened - refreshed;
    }

    const int64_t turned = std::max(opened, writes ? may_write_ : may_read_);
    delays_[TURNAROUND] += turned - opened;
    return turned;
  }

  int64_t refresh() {
    const int64_t may_close_all = *std::max_element(may_close_.begin(), may_close_.end());
    may_command_ = std::max({next_refresh_, may_command_, may_close_all}) + t_.refresh;
    std::fill(open_rows_.begin(), open_rows_.end(), CLOSED);
    next_refresh_ += t_.refresh_interval;
    return may_command_;
  }

  int64_t activate(int64_t earliest, int64_t bank, int64_t row) {
    const int64_t time = std::max({earliest, may_activate_, window_ends_[0]});
    open_rows_[bank] = row;
    may_close_[bank] = time + t_.activate_to_close;
    may_activate_ = time + t_.activate_to_activate;
    window_ends_ = {window_ends_[1], window_ends_[2], window_ends_[3], time + t_.four_activates};
    return time + t_.activate_to_access;
  }

  void note_access(int64_t time, int64_t bank, bool writes) {
    may_command_ = time + t_.clock;
    may_access_ = time + t_.access_to_access;
    may_change_bank_ = time + t_.access_to_other_bank, last_bank_ = bank;
    if (writes)
      may_read_ = time + t_.write_to_read;
    else
      may_write_ = time + t_.read_to_write;
    const int64_t to_close = writes ? t_.write_to_close : t_.read_to_close;
    may_close_[bank] = std::max(may_close_[bank], time + to_close);
  }
};
