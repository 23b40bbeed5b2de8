// Reads a LiteRT file's entry of signatures with the calls that TensorFlow's signature_def_util.cc makes.
// It takes the entry on standard input, and prints a line for each key: the key, and its value in hexadecimal.
#include <cstdio>
#include <iostream>
#include <iterator>
#include <vector>

#include "flatbuffers/flexbuffers.h"

int main() {
  const std::vector<uint8_t> entry{std::istreambuf_iterator<char>(std::cin), {}};
  if (!flexbuffers::VerifyBuffer(entry.data(), entry.size())) return 1;
  const auto map = flexbuffers::GetRoot(entry).AsMap();
  for (size_t i = 0; i < map.size(); ++i) {
    std::printf("%s ", map.Keys()[i].AsString().c_str());
    for (const unsigned char octet : map.Values()[i].AsString().str()) std::printf("%02x", octet);
    std::printf("\n");
  }
}
