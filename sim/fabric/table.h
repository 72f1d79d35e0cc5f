// SPDX-License-Identifier: BSD-3-Clause
// References and tables that work in memory shared between processes.
#pragma once

#include <cstddef>
#include <cstdint>

namespace mlx4sim {

// Where this process has mapped the fabric. Each process has it at another address.
extern std::byte* shared_base;

// A pointer into the fabric that is valid in every process. All zeroes is null.
template <class T>
class ref {
public:
    ref() = default;
    ref(T* object) // NOLINT(google-explicit-constructor): stands in for a pointer
        : offset_(object ? static_cast<uint32_t>(reinterpret_cast<std::byte*>(object) - shared_base)
                         : 0) {}
    operator T*() const { // NOLINT(google-explicit-constructor)
        return offset_ != 0 ? operator->() : nullptr;
    }
    T* operator->() const { return reinterpret_cast<T*>(shared_base + offset_); }

private:
    uint32_t offset_;
};

// The base of everything in a table. `number` is unique within `scope`, which is mostly an adapter.
struct entry {
    uint64_t number;
    uint32_t scope;
    uint32_t chain; // the next slot of the hash bucket, or of the free list
    bool live;
};

// A hashed pool. All zeroes is an empty table, and only the slots in use are ever touched, so a
// large one costs nothing in a sparse file. Slot 0 is never used.
template <class T, uint32_t capacity>
class table {
public:
    class iterator {
    public:
        iterator(table& owner, uint32_t slot) : owner_(owner), slot_(slot) { ++*this; }
        T& operator*() const { return owner_.slots_[slot_]; }
        bool operator!=(std::nullptr_t) const { return slot_ <= owner_.highest_; }
        iterator& operator++() {
            while (++slot_ <= owner_.highest_ && !owner_.slots_[slot_].live) {
            }
            return *this;
        }

    private:
        table& owner_;
        uint32_t slot_;
    };

    // Entries may be erased while the table is being walked.
    iterator begin() { return {*this, 0}; }
    std::nullptr_t end() const { return nullptr; }

    bool full() const { return free_ == 0 && highest_ + 1 == capacity; }
    uint32_t highest_slot() const { return highest_; }
    uint32_t slot_of(const T& object) const { return static_cast<uint32_t>(&object - slots_); }
    T* at(uint32_t slot) { return slot <= highest_ && slots_[slot].live ? &slots_[slot] : nullptr; }

    // Returns a zeroed entry that find() will not look for, or null if the table is full.
    T* insert() {
        if (full()) {
            return nullptr;
        }
        const uint32_t slot = free_ != 0 ? free_ : ++highest_;
        free_ = free_ != 0 ? slots_[slot].chain : 0;
        slots_[slot] = T{};
        slots_[slot].scope = no_scope;
        slots_[slot].live = true;
        ++size_;
        return &slots_[slot];
    }

    T* insert(uint32_t scope, uint64_t number) {
        T* object = insert();
        if (object != nullptr) {
            object->scope = scope;
            object->number = number;
            object->chain = bucket(scope, number);
            bucket(scope, number) = slot_of(*object);
        }
        return object;
    }

    T* find(uint32_t scope, uint64_t number) {
        for (uint32_t slot = bucket(scope, number); slot != 0; slot = slots_[slot].chain) {
            if (slots_[slot].scope == scope && slots_[slot].number == number) {
                return &slots_[slot];
            }
        }
        return nullptr;
    }

    void erase(T& object) {
        if (object.scope != no_scope) {
            uint32_t* link = &bucket(object.scope, object.number);
            while (*link != slot_of(object)) {
                link = &slots_[*link].chain;
            }
            *link = object.chain;
        }
        object.live = false;
        object.chain = free_;
        free_ = slot_of(object);
        // The order of a walk then owes nothing to earlier runs, which a seed's replay needs.
        if (--size_ == 0) {
            highest_ = free_ = 0;
        }
    }

private:
    static constexpr uint32_t no_scope = UINT32_MAX;
    static constexpr uint64_t scope_spacing = 4099; // a prime: scopes start far apart

    uint32_t& bucket(uint32_t scope, uint64_t number) {
        return buckets_[(scope * scope_spacing + number) % capacity];
    }

    uint32_t size_;
    uint32_t highest_;
    uint32_t free_;
    uint32_t buckets_[capacity];
    T slots_[capacity];
};

} // namespace mlx4sim
