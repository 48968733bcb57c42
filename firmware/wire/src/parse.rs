//! Reads a request, with little code.
//!
//! A derived decoder has a way out after every field, and copies a structure each time that it hands
//! one on. This one leaves only the plain fields to postcard, and checks for a bad one once, at the
//! end. A test holds it to the derived decoder's results.

use core::array;

use serde::Deserialize;

use crate::{Code, CoreKind, CpuSet, Detail, EventConfig, Mode, Request, Start, Transition};

/// The request at the start of `bytes`, or `None` if it is cut short or not known.
#[inline(never)] // Its caller would otherwise keep each field of each kind of request apart.
pub(crate) fn request(bytes: &[u8]) -> Option<Request> {
    let fields = &mut Fields(Some(bytes));
    let request = match fields.next::<u32>() {
        0 => Request::Describe,
        1 => Request::Event(fields.event()),
        2 => Request::TaskId(fields.next()),
        3 => Request::Pattern(fields.list(Fields::transition)),
        4 => Request::Start(Start {
            events: fields.next(),
            descendants: fields.next(),
            log_switches: fields.next(),
            read_every_ms: fields.next(),
        }),
        5 => Request::Read,
        6 => Request::Stop,
        7 => Request::DefineStacks(fields.list(Fields::next)),
        _ => return None,
    };
    fields.0.and(Some(request))
}

/// The bytes that are left to read, or `None` from the first bad field on.
struct Fields<'a>(Option<&'a [u8]>);

impl<'a> Fields<'a> {
    /// The next field, or the default if it is bad. There is one copy of this for each type.
    #[inline(never)]
    fn next<T: Deserialize<'a> + Default>(&mut self) -> T {
        let taken = self.0.and_then(|it| postcard::take_from_bytes(it).ok());
        let value;
        (value, self.0) = taken.unzip();
        value.unwrap_or_default()
    }

    /// The number of a variant, of which there are `count`.
    fn variant(&mut self, count: u32) -> u32 {
        let number = self.next();
        self.0 = self.0.filter(|_| number < count);
        number
    }

    fn list<T, const N: usize>(&mut self, item: fn(&mut Self) -> T) -> heapless::Vec<T, N, u8> {
        let (mut list, length) = (heapless::Vec::new(), self.next::<u64>());
        if !(0..length).all(|_| list.push(item(self)).is_ok()) {
            self.0 = None;
        }
        list
    }

    fn transition(&mut self) -> Transition {
        Transition {
            from: self.next(),
            first: self.next(),
            last: self.next(),
            to: self.next(),
        }
    }

    fn event(&mut self) -> EventConfig {
        EventConfig {
            name: self.next(),
            code: match self.variant(3) {
                0 => Code::Time,
                1 => Code::Portable(self.next()),
                _ => Code::Raw,
            },
            select: self.next(),
            extra_msr: self.next(),
            extra_value: self.next(),
            counters: self.next(),
            core: match self.variant(3) {
                0 => CoreKind::Uniform,
                1 => CoreKind::Big,
                _ => CoreKind::Small,
            },
            cpus: CpuSet(array::from_fn(|_| self.next())),
            kernel: self.next(),
            user: self.next(),
            mode: match self.variant(5) {
                0 => Mode::Count,
                1 => Mode::Sample,
                2 => Mode::Call,
                3 => Mode::SampleAtRandom,
                _ => Mode::SampleInDetail(Detail { bits: self.next() }),
            },
            period: self.next(),
            adaptive: self.next(),
            depth: self.next(),
            per_task: self.next(),
        }
    }
}
