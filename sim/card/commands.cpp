// SPDX-License-Identifier: BSD-3-Clause
// Creates, modifies and destroys the card's contexts.
#include "sim/card/commands.h"

#include "sim/card/completion.h"
#include "sim/card/keys.h"
#include "sim/card/mthca/completion.h"
#include "sim/card/requester.h"
#include "sim/card/responder.h"
#include "sim/card/scheduler.h"
#include "sim/card/send_ring.h"
#include "sim/card/timing.h"

namespace mlx4sim {
namespace {

template <class T, uint32_t n, class Context>
T* install(table<T, n>& objects, adapter& card, uint32_t number, const Context& wanted,
           counter kind) {
    T* object =
        objects.find(card.id, number) == nullptr ? objects.insert(card.id, number) : nullptr;
    if (object != nullptr) {
        static_cast<Context&>(*object) = wanted;
        object->card = &card;
        count(card, kind);
    }
    return object;
}

template <class T, uint32_t n>
void uninstall(table<T, n>& objects, T& object, counter kind) {
    count(*object.card, kind, -1);
    objects.erase(object);
}

counter counter_of(key_kind kind) {
    return kind == key_kind::region ? counter::mrs : counter::mws;
}

template <class T, uint32_t n>
void destroy_all(table<T, n>& objects, const adapter& card) {
    for (T& object : objects) {
        if (object.card == &card) {
            destroy(object);
        }
    }
}

} // namespace

memory_key* create_key(adapter& card, const key_context& wanted) {
    memory_key* key =
        install(shared().keys, card, index_of_key(wanted.key), wanted, counter_of(wanted.kind));
    if (key != nullptr) {
        key->valid = wanted.kind == key_kind::region;
    }
    return key;
}

cq* create_cq(adapter& card, uint32_t cqn, const cq_context& wanted) {
    cq* queue = install(shared().cqs, card, cqn, wanted, counter::cqs);
    if (queue != nullptr && !card.is_mthca()) { // libmthca prepares the ring itself
        initialise_cq_ring(*queue);
    }
    return queue;
}

srq* create_srq(adapter& card, uint32_t srqn, const srq_context& wanted) {
    return install(shared().srqs, card, srqn, wanted, counter::srqs);
}

qp* create_qp(adapter& card, const qp_context& wanted) {
    qp* queue = install(shared().qps, card, wanted.qpn % qp_table_size, wanted, counter::qps);
    if (queue != nullptr) {
        queue->wake = never;
    }
    return queue;
}

steering_rule* create_rule(adapter& card, const steering_context& wanted) {
    steering_rule* rule = shared().steering.insert();
    if (rule != nullptr) {
        static_cast<steering_context&>(*rule) = wanted;
        rule->card = &card;
    }
    return rule;
}

qp* find_qp(const adapter& card, uint32_t qpn) {
    qp* queue = shared().qps.find(card.id, qpn % qp_table_size);
    return queue != nullptr && queue->qpn == qpn ? queue : nullptr;
}

void modify_qp(qp& queue, ibv_qp_state target, const qp_attributes& attr) {
    if (target == IBV_QPS_RESET) {
        reset_send_queue(queue);
        queue.receives_consumed = queue.receives_announced = 0;
        queue.attr = {};
        queue.last_wqe_due = false;
        queue.state = target;
        return;
    }
    queue.attr = attr;
    if (target == IBV_QPS_ERR) {
        enter_error_state(queue);
        if (queue.sending() && !queue.card->is_mthca()) {
            fetch_wqes(queue); // rung or not, they are flushed
        }
    } else {
        queue.state = target;
        if (queue.sq.oldest != nullptr || queue.attr.announce_drain) {
            wake_at(queue, now());
        }
    }
}

bool resize_cq(cq& queue, const ring& replacement) {
    if (queue.overrun || unread_cqes(queue) >= replacement.entries) {
        return false;
    }
    (queue.card->is_mthca() ? mthca::switch_cq_ring : switch_cq_ring)(queue, replacement);
    return true;
}

bool destroy(memory_key& key) {
    if (key.windows != 0) {
        return false;
    }
    if (key.kind == key_kind::region) {
        close_atomic(*key.card); // its word may lie in the pages that are about to be unpinned
    } else {
        unbind_window(key);
    }
    uninstall(shared().keys, key, counter_of(key.kind));
    return true;
}

void destroy(cq& queue) {
    uninstall(shared().cqs, queue, counter::cqs);
}

void destroy(srq& queue) {
    uninstall(shared().srqs, queue, counter::srqs);
}

void destroy(qp& queue) {
    reset_send_queue(queue);
    evict_from_caches(queue);
    uninstall(shared().qps, queue, counter::qps);
}

void destroy(steering_rule& rule) {
    shared().steering.erase(rule);
}

void reset_adapter(adapter& card) {
    fabric& all = shared();
    card.atomic = {};
    destroy_all(all.steering, card);
    destroy_all(all.qps, card);
    destroy_all(all.srqs, card);
    destroy_all(all.cqs, card);
    destroy_all(all.keys, card);
    destroy_all(all.keys, card); // the regions that had windows
    card.failed = false;
}

} // namespace mlx4sim
