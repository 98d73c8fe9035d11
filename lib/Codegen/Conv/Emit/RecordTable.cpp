//===- RecordTable.cpp - The packed constants of a kernel -----------------===//

#include "Emit/RecordTable.h"

using namespace mlir;
using namespace mlir::qopt::conv;

int64_t RecordTable::reserve(const Key &key, int64_t bytes, Fill fill) {
  if (auto found = slots.find(key); found != slots.end())
    return found->second.offset;
  int64_t align = std::min(bytes & -bytes, alignment);
  int64_t below = llvm::alignTo(gapBegin + bytes, align);
  if (below <= gapEnd) {
    gapBegin = below;
  } else {
    below = llvm::alignTo(depth + bytes, align);
    if (below - bytes - depth > gapEnd - gapBegin) {
      gapBegin = depth;
      gapEnd = below - bytes;
    }
    depth = below;
  }
  slots.emplace(key, Slot{-below, std::move(fill)});
  return -below;
}

void RecordTable::setTail(std::function<int64_t(int64_t)> bytes, Fill fill) {
  getTailBytes = std::move(bytes);
  fillTail = std::move(fill);
}

void RecordTable::forEach(KernelBuilder &b, Value first, Value records,
                          function_ref<void(Value)> body) {
  Value record = first;
  b.repeat(records, record, [&] {
    Value next = b.load(b.getI32Type(), record, kNextOffset);
    body(record);
    record = b.advance(record, next);
  });
}

int64_t RecordTable::getRecordBytes(int64_t record) const {
  return llvm::alignTo(depth, alignment) +
         llvm::alignTo(fillTail ? getTailBytes(record) : 0, alignment);
}

DenseElementsAttr RecordTable::pack(MLIRContext *context) {
  origin = llvm::alignTo(depth, alignment);
  std::vector<char> bytes;
  for (int64_t record = 0; record < count; ++record) {
    int64_t size = getRecordBytes(record);
    bytes.resize(bytes.size() + size);
    char *pointer = &*(bytes.end() - size) + origin;
    ByteWriter(pointer + kNextOffset).put(size, 4);
    for (const Slot &slot : llvm::make_second_range(slots)) {
      ByteWriter writer(pointer + slot.offset);
      slot.fill(record, writer);
    }
    if (ByteWriter writer(pointer); fillTail)
      fillTail(record, writer);
  }
  auto type =
      RankedTensorType::get(std::ssize(bytes), IntegerType::get(context, 8));
  return DenseElementsAttr::getFromRawBuffer(type, bytes);
}
