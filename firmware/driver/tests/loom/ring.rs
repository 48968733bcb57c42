//! The driver's ring, from its own source, under every interleaving and every weak ordering.

#[path = "../../src/cpu/ring.rs"]
#[allow(dead_code, reason = "the driver uses the rest")]
mod ring;

use std::sync::{Arc, atomic::Ordering::Relaxed};

use loom::{cell::UnsafeCell, thread};
use ring::{Ring, Word};

const MAX: usize = 3;
const CAPACITY: usize = 4;

/// A ring, and a plain cell for each of its words. Loom lets no load see a later store, so only such
/// cells show a producer that overwrites what the consumer has yet to finish with.
struct Checked {
    ring: Ring<MAX>,
    words: &'static [Word],
    shadows: Vec<UnsafeCell<()>>,
}

// SAFETY: the cells hold nothing.
unsafe impl Sync for Checked {}

impl Checked {
    fn new() -> Arc<Self> {
        let words = Vec::from_iter((0..CAPACITY + MAX).map(|_| Word::new(0))).leak();
        let shadows = words.iter().map(|_| UnsafeCell::new(())).collect();
        Arc::new(Self {
            ring: Ring::new(words),
            words,
            shadows,
        })
    }

    fn shadow(&self, word: &Word) -> &UnsafeCell<()> {
        &self.shadows[self.words.element_offset(word).unwrap()]
    }

    /// Entry n has n for its tag and in each word, and one or two words by turns.
    fn push(&self, number: usize) -> bool {
        self.ring.push(|entry| {
            let length = 2 + number % 2;
            for word in &entry[1..length] {
                self.shadow(word).with_mut(|_| word.store(number, Relaxed));
            }
            number << 16 | length
        })
    }

    fn pop(&self) -> Option<usize> {
        let mut number = None;
        self.ring.pop(|tag, words| {
            let tag = usize::from(tag);
            assert_eq!(words.len(), 1 + tag % 2);
            for word in words {
                assert_eq!(
                    self.shadow(word).with(|_| word.load(Relaxed)),
                    tag,
                    "torn entry"
                );
            }
            number = Some(tag);
            true
        });
        number
    }
}

/// Starts a producer of four entries, which gives those that it could queue.
fn produce(ring: &Arc<Checked>) -> thread::JoinHandle<Vec<usize>> {
    let ring = ring.clone();
    thread::spawn(move || (1..=4).filter(|&number| ring.push(number)).collect())
}

#[test]
fn entries_arrive_whole_once_and_in_order() {
    loom::model(|| {
        let ring = Checked::new();
        let producer = produce(&ring);
        let mut taken: Vec<_> = (0..3).filter_map(|_| ring.pop()).collect();
        let queued = producer.join().unwrap();
        taken.extend(std::iter::from_fn(|| ring.pop()));
        assert_eq!(taken, queued);
        assert_eq!(ring.ring.used(), 0);
    });
}

#[test]
fn an_entry_that_is_refused_stays_and_clearing_drops_only_whole_ones() {
    loom::model(|| {
        let ring = Checked::new();
        let producer = produce(&ring);
        assert!(!ring.ring.pop(|_, _| false));
        let first = ring.pop();
        assert!(matches!(first, None | Some(1)));
        ring.ring.clear();
        let queued = producer.join().unwrap();
        let rest: Vec<_> = std::iter::from_fn(|| ring.pop()).collect();
        assert!(queued.ends_with(&rest));
    });
}
