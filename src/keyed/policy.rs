//! Which entry leaves memory next.
//!
//! Two kinds of traffic want opposite things. Where the newest keys are the popular ones, a newcomer must
//! displace an old entry. In a loop or a scan it must not, or nothing stays until its next use. So there are
//! two queues, each in about the order of last use:
//!
//! - Every newcomer enters the *window*.
//! - It leaves that for the *main* queue while there is free room. Later it must earn the place of the stalest
//!   entry there, by having been used more often, and twice since that one's last use.
//!
//! The window's length follows the traffic. It grows when plain LRU would have scored a hit that a newcomer may
//! not live to see, and shrinks at each hit that LRU would have missed. To tell those apart there is a clock,
//! which counts about the bytes of the distinct entries that have been used. LRU hits if the clock has moved
//! by less than the cache's size since the key's last use.
//!
//! A longer window takes its room from the main queue only as fast as such hits keep coming. So a scan, which
//! has none, takes little, whatever came before it.
//!
//! A hit only marks its entry, which moves to the back of its queue once it has come to the front. Moving it at once
//! would touch three other entries, and so take several times as long in a large cache.
//!
//! The policy has no size of its own, since the pool decides when an entry must go. It is plain data.

use super::history::History;
use super::key::EntryId;
use std::collections::HashMap;

/// An entry's count of reuses stops here, so that one which was popular once soon loses its place.
const MAX_REUSES: u8 = 3;
/// The window has at least all the bytes divided by this.
const MIN_WINDOW_DIVISOR: usize = 100;
/// So has the main queue. With nothing in it, no hit could show that the window is too long.
const MIN_MAIN_DIVISOR: usize = 16;
/// The window can save up room to grow by of all the bytes divided by this.
const MAX_GROWTH_DIVISOR: usize = 32;
const HISTORY_KEYS_PER_ENTRY: usize = 4;

#[derive(Clone, Copy, PartialEq)]
enum QueueName {
    Window,
    Main,
}

/// A ring of nodes, in which the newest comes before the oldest.
#[derive(Default)]
struct Queue {
    oldest: Option<EntryId>,
    bytes: usize,
}

struct Node<T> {
    item: T,
    bytes: usize,
    last_use: u64,
    /// The use before that, or 0.
    previous_use: u64,
    reuses: u8,
    /// Whether it has had a hit since it last went to the back.
    is_marked: bool,
    queue: QueueName,
    older: EntryId,
    newer: EntryId,
}

pub(super) struct Policy<T> {
    nodes: HashMap<EntryId, Node<T>, foldhash::fast::FixedState>,
    /// By [`QueueName`].
    queues: [Queue; 2],
    window_target_bytes: usize,
    /// What the window may still take from the main queue.
    growth_bytes: usize,
    clock: u64,
    history: History,
}

impl<T> Policy<T> {
    pub fn new() -> Self {
        Self {
            nodes: HashMap::default(),
            queues: Default::default(),
            window_target_bytes: 0,
            growth_bytes: 0,
            clock: 1,
            history: History::default(),
        }
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn bytes(&self) -> usize {
        self.queues.iter().map(|queue| queue.bytes).sum()
    }

    pub fn contains(&self, id: EntryId) -> bool {
        self.nodes.contains_key(&id)
    }

    /// Finds an entry, and counts that as a use.
    pub fn get(&mut self, id: EntryId) -> Option<&T> {
        let Node { bytes, last_use, previous_use, queue, .. } = *self.nodes.get(&id)?;
        if !self.would_lru_hit(last_use) {
            self.window_target_bytes = self.window_target_bytes.saturating_sub(bytes);
        } else if queue == QueueName::Main && previous_use == 0 {
            // It came in while there was free room. Those after it will have only the window.
            self.grow_window(bytes);
        }
        self.tick(bytes, last_use);
        let clock = self.clock;
        let node = self.node_mut(id);
        node.previous_use = std::mem::replace(&mut node.last_use, clock);
        node.reuses = (node.reuses + 1).min(MAX_REUSES);
        node.is_marked = true;
        Some(&node.item)
    }

    /// Adds an entry, which must not be there yet.
    pub fn insert(&mut self, id: EntryId, item: T, bytes: usize) {
        let past = self.history.get(id);
        if past.is_some_and(|past| self.would_lru_hit(past.time)) {
            self.grow_window(bytes);
        }
        let previous_use = past.map_or(0, |past| past.time);
        self.tick(bytes, previous_use);
        let node = Node {
            item,
            bytes,
            last_use: self.clock,
            previous_use,
            reuses: past.map_or(0, |past| (past.reuses + 1).min(MAX_REUSES)),
            is_marked: false,
            queue: QueueName::Window,
            older: id,
            newer: id,
        };
        self.nodes.insert(id, node);
        self.link(id, QueueName::Window);

        // If an entry had to go for this one, that has kept the window short. So this uses only free room.
        while let Some(oldest) = self.oldest(QueueName::Window).filter(|&it| it != id)
            && self.window_bytes() - self.nodes[&oldest].bytes >= self.window_target()
        {
            self.move_to_back(oldest, QueueName::Main);
        }
    }

    pub fn remove(&mut self, id: EntryId) -> Option<T> {
        self.nodes.contains_key(&id).then(|| self.take(id).item)
    }

    /// Takes out the entry that should go first among those that `can_leave`. Returns it with its bytes.
    pub fn evict(&mut self, can_leave: impl Fn(&T) -> bool) -> Option<(T, usize)> {
        let newcomer = self.oldest_that(QueueName::Window, &can_leave);
        let is_window_full = self.growth_bytes == 0 || self.window_bytes() >= self.window_target();
        let victim = match (newcomer, self.oldest_that(QueueName::Main, &can_leave)) {
            (Some(newcomer), Some(stalest)) if is_window_full => self.loser(newcomer, stalest),
            (_, Some(stalest)) => {
                let victim = self.least_reused_in_main(stalest, &can_leave);
                self.growth_bytes = self.growth_bytes.saturating_sub(self.nodes[&victim].bytes);
                victim
            }
            (newcomer, None) => newcomer?,
        };
        self.history.resize_for(HISTORY_KEYS_PER_ENTRY * self.len());
        let node = self.take(victim);
        self.history.record(victim, node.last_use, node.reuses);
        Some((node.item, node.bytes))
    }

    /// Which of the two oldest entries goes.
    fn loser(&mut self, newcomer: EntryId, stalest: EntryId) -> EntryId {
        let (challenger, holder) = (&self.nodes[&newcomer], &self.nodes[&stalest]);
        if challenger.reuses > holder.reuses && challenger.previous_use > holder.last_use {
            self.move_to_back(newcomer, QueueName::Main);
            return stalest;
        }
        // A scan, whose keys are all new, costs the main queue nothing.
        if challenger.previous_use > 0 {
            self.spare(stalest);
        }
        newcomer
    }

    fn least_reused_in_main(&mut self, mut id: EntryId, can_leave: impl Fn(&T) -> bool) -> EntryId {
        while self.nodes[&id].reuses > 0 {
            self.spare(id);
            id = self.oldest_that(QueueName::Main, &can_leave).unwrap_or(id);
        }
        id
    }

    /// Keeps an entry of the main queue for another round, which costs it one of its reuses.
    fn spare(&mut self, id: EntryId) {
        let node = self.node_mut(id);
        node.reuses = node.reuses.saturating_sub(1);
        self.move_to_back(id, QueueName::Main);
    }

    fn would_lru_hit(&self, last_use: u64) -> bool {
        self.clock - last_use < self.bytes() as u64
    }

    /// An entry that was used a moment ago has been counted, and makes LRU drop nothing.
    fn tick(&mut self, bytes: usize, last_use: u64) {
        if last_use == 0 || self.clock - last_use > self.bytes() as u64 / 2 {
            self.clock += bytes as u64;
        }
    }

    /// By half as much again as it shrinks, since the clock runs a little fast and so undercounts LRU's hits.
    fn grow_window(&mut self, bytes: usize) {
        self.window_target_bytes = (self.window_target_bytes + bytes + bytes / 2).min(self.bytes());
        self.growth_bytes =
            (self.growth_bytes + 2 * bytes).min(self.bytes().div_ceil(MAX_GROWTH_DIVISOR));
    }

    fn window_target(&self) -> usize {
        let all = self.bytes();
        self.window_target_bytes.clamp(all / MIN_WINDOW_DIVISOR, all - all / MIN_MAIN_DIVISOR)
    }

    fn window_bytes(&self) -> usize {
        self.queues[QueueName::Window as usize].bytes
    }

    fn oldest(&self, queue: QueueName) -> Option<EntryId> {
        self.queues[queue as usize].oldest
    }

    /// The first that has no mark. Those that it passes go to the back, so that the next search does not pass them again.
    fn oldest_that(&mut self, queue: QueueName, can_leave: impl Fn(&T) -> bool) -> Option<EntryId> {
        let mut id = self.oldest(queue)?;
        // The first of a run of entries that cannot leave. To come round to it again is to have seen all.
        let mut stuck_since = None;
        while stuck_since != Some(id) {
            let node = self.node_mut(id);
            let was_marked = std::mem::take(&mut node.is_marked);
            if !can_leave(&node.item) {
                stuck_since.get_or_insert(id);
            } else if was_marked {
                stuck_since = None;
            } else {
                self.queues[queue as usize].oldest = Some(id);
                return Some(id);
            }
            id = node.newer;
        }
        None
    }

    fn take(&mut self, id: EntryId) -> Node<T> {
        self.unlink(id);
        let node = self.nodes.remove(&id).expect("it was linked");
        // Each entry pays for a fixed share of the map, which must therefore shrink with them.
        if self.nodes.len() < self.nodes.capacity() / 3 {
            self.nodes.shrink_to_fit();
        }
        node
    }

    fn move_to_back(&mut self, id: EntryId, queue: QueueName) {
        self.unlink(id);
        self.link(id, queue);
    }

    fn link(&mut self, id: EntryId, name: QueueName) {
        let oldest = self.oldest(name).unwrap_or(id);
        let newest = if oldest == id { id } else { self.nodes[&oldest].older };
        self.node_mut(oldest).older = id;
        self.node_mut(newest).newer = id;
        let node = self.node_mut(id);
        node.queue = name;
        node.is_marked = false;
        node.older = newest;
        node.newer = oldest;
        let bytes = node.bytes;
        let queue = &mut self.queues[name as usize];
        queue.oldest = Some(oldest);
        queue.bytes += bytes;
    }

    fn unlink(&mut self, id: EntryId) {
        let Node { older, newer, bytes, queue, .. } = self.nodes[&id];
        self.node_mut(older).newer = newer;
        self.node_mut(newer).older = older;
        let queue = &mut self.queues[queue as usize];
        queue.bytes -= bytes;
        if queue.oldest == Some(id) {
            queue.oldest = (newer != id).then_some(newer);
        }
    }

    fn node_mut(&mut self, id: EntryId) -> &mut Node<T> {
        self.nodes.get_mut(&id).expect("it is in a queue")
    }
}
