// SPDX-License-Identifier: BSD-3-Clause
// Lists whose links live in their elements, so that the data path never allocates.
#pragma once

#include "abi/ucx.h"
#include "engine/compiler.h"

#include <utility>

namespace mlx4 {

// An element derives from one hook for each list that it can be on at the same time. It leaves
// its list when it is destroyed.
template <typename Tag>
class list_hook : ucs_list_link_t {
public:
    list_hook() noexcept { ucs_list_head_init(this); }
    ~list_hook() { unlink(); }
    list_hook(const list_hook&) = delete;
    list_hook& operator=(const list_hook&) = delete;

    bool is_linked() const noexcept { return next != this; }

    void unlink() noexcept {
        ucs_list_del(this);
        ucs_list_head_init(this);
    }

private:
    template <typename, typename>
    friend class list;
};

// UCS's doubly linked list, with types.
template <typename T, typename Tag>
class list {
    using hook = list_hook<Tag>;

public:
    bool empty() const noexcept { return !head_.is_linked(); }
    T& front() const noexcept { return element(head_.next); }

    // Takes the element off the list that it is on, if any.
    void push_back(T& item) noexcept {
        hook& link = item;
        link.unlink();
        ucs_list_add_tail(&head_, &link);
    }

    T& pop_front() noexcept {
        T& item = front();
        remove(item);
        return item;
    }

    void take_all_from(list& other) noexcept {
        ucs_list_splice_tail(&head_, &other.head_);
        ucs_list_head_init(&other.head_);
    }

    static void remove(T& item) noexcept { static_cast<hook&>(item).unlink(); }
    static bool holds(const T& item) noexcept { return static_cast<const hook&>(item).is_linked(); }

    // `visit` may remove or destroy the element that it is given, but no other.
    template <typename Visit>
    void for_each(Visit&& visit) const {
        for (ucs_list_link_t* link = head_.next; link != &head_;) {
            visit(element(std::exchange(link, link->next)));
        }
    }

    // So may `matches`.
    template <typename Predicate>
    T* find(Predicate&& matches) const {
        for (ucs_list_link_t* link = head_.next; link != &head_;) {
            if (T& item = element(std::exchange(link, link->next)); matches(item)) {
                return &item;
            }
        }
        return nullptr;
    }

private:
    static T& element(ucs_list_link_t* link) noexcept {
        return static_cast<T&>(*static_cast<hook*>(link));
    }

    hook head_;
};

// A queue of elements with a member `T* next`.
template <typename T>
class fifo {
public:
    fifo() = default;
    fifo(const fifo&) = delete;
    fifo& operator=(const fifo&) = delete;

    bool empty() const noexcept { return head_ == nullptr; }
    T* front() const noexcept { return head_; } // null if empty

    MLX4_INLINE void push_back(T& item) noexcept {
        item.next = nullptr;
        *tail_ = &item;
        tail_ = &item.next;
    }

    MLX4_INLINE T& pop_front() noexcept {
        T& item = *head_;
        head_ = item.next;
        if (head_ == nullptr) {
            tail_ = &head_;
        }
        return item;
    }

    void take_all_from(fifo& other) noexcept {
        take_from(other, [](const T&) { return true; });
    }

    // Moves the elements of `other` that match to the back of this queue, in order.
    template <typename Predicate>
    void take_from(fifo& other, Predicate&& matches) noexcept {
        T* item = std::exchange(other.head_, nullptr);
        other.tail_ = &other.head_;
        while (item != nullptr) {
            T& moved = *std::exchange(item, item->next);
            (matches(moved) ? *this : other).push_back(moved);
        }
    }

    template <typename Predicate>
    T* find(Predicate&& matches) const {
        T* item = head_;
        while (item != nullptr && !matches(*item)) {
            item = item->next;
        }
        return item;
    }

private:
    T* head_ = nullptr;
    T** tail_ = &head_;
};

} // namespace mlx4
