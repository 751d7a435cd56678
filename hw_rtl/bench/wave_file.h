// The file that a waveform goes to. A write that fails is remembered, and the run goes on.
#pragma once

#include <cerrno>
#include <cstdio>

class WaveFile {
  std::FILE* file_ = nullptr;
  int error_ = 0;

 public:
  explicit WaveFile(const char* path) {
    if (*path && !(file_ = std::fopen(path, "wb"))) error_ = errno;
  }

  void write(const char* text, size_t size) {
    if (!error_ && std::fwrite(text, 1, size, file_) < size) error_ = errno;
  }

  // The `errno` of the first failure, or zero.
  int close() {
    if (file_ && std::fclose(file_) && !error_) error_ = errno;
    file_ = nullptr;
    return error_;
  }
};
