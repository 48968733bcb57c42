//! Makes streams as a kernel would, for barepmc's own tests and benchmarks.
//!
//! ```
//! let mut stream = barepmc_synthetic::Builder::new().sampled("instructions", 1000);
//! stream.sample(&[0x1000, 0x2000], 3).sample(&[0x1000, 0x3000], 1);
//! assert_eq!(stream.load().weight(), 4);
//! ```

use std::ops::{Deref, DerefMut};

use barepmc_profile::internal::{
    outside::StreamWriter,
    recording::{self, Options, Recording},
};
use barepmc_wire::{
    Access, Cause, Code, CoreKind, Count, Cpu, CpuStatus, DataSource, Detail, EventConfig, Excerpt,
    Image, Mode, NodeKind, Prediction, Record, Scheme, Source, Task, Vendor, WalkEnd, truncated,
};

/// A load that took `latency` cycles.
pub fn load(source: DataSource, latency: u16) -> Access {
    Access {
        source,
        is_load: true,
        latency,
        ..Access::default()
    }
}

/// A store of which nothing else is known.
pub fn store() -> Access {
    Access {
        is_store: true,
        ..Access::default()
    }
}

/// The nodes of branches with these sources and targets, from the newest.
pub fn branches(taken: &[(u64, u64, Prediction)]) -> Vec<(NodeKind, u64)> {
    let nodes = |&(from, to, prediction)| {
        [
            (NodeKind::BranchFrom(prediction), from),
            (NodeKind::BranchTo, to),
        ]
    };
    taken.iter().flat_map(nodes).collect()
}

/// A [`StreamWriter`] with a made-up machine, a clock that runs by itself, and calls that chain.
#[derive(Clone, Debug)]
pub struct Builder {
    writer: StreamWriter,
    /// The ticks that the clock gains after each sample.
    pub step: u64,
}

impl Deref for Builder {
    type Target = StreamWriter;

    fn deref(&self) -> &StreamWriter {
        &self.writer
    }
}

impl DerefMut for Builder {
    fn deref_mut(&mut self) -> &mut StreamWriter {
        &mut self.writer
    }
}

impl Default for Builder {
    fn default() -> Self {
        Self::new()
    }
}

impl Builder {
    /// The clock at the start of the measurement. It runs at 1 GHz.
    pub const STARTED: u64 = StreamWriter::STARTED;

    /// A 64-bit kernel on one emulated Core 2, with no events yet.
    pub fn new() -> Self {
        let model = Cpu {
            first: 0,
            count: 1,
            vendor: Vendor::Intel,
            family: 6,
            model: 15,
            stepping: 11,
            core: CoreKind::Uniform,
            hypervisor: true,
            emulated: true,
            scheme: Ok(Scheme::Intel(2)),
            counters: 0x7_0000_0003,
            held: 0,
            width: 40,
            can_sample: true,
        };
        let mut writer = StreamWriter::new(Source::Emulated, model);
        writer.hello.has_tasks = true;
        writer.cpu_status.insert(0, CpuStatus::default());
        Self {
            writer,
            step: 1 << 20,
        }
    }

    /// Adds a sampled event.
    pub fn sampled(mut self, name: &str, period: u32) -> Self {
        self.events.push(EventConfig {
            name: truncated(name),
            mode: Mode::SampleAtRandom,
            period,
            depth: 128,
            ..EventConfig::new(Code::Raw)
        });
        self
    }

    /// Has the last event ask for `detail`.
    pub fn in_detail(mut self, detail: Detail) -> Self {
        let event = self.events.last_mut().expect("an event comes first");
        event.mode = Mode::SampleInDetail(detail);
        self
    }

    /// Adds a counted event.
    pub fn counted(mut self, name: &str) -> Self {
        self.events.push(EventConfig {
            name: truncated(name),
            ..EventConfig::new(Code::Raw)
        });
        self
    }

    /// Describes a task, whose id is 100 more than its serial, and makes it the running one.
    pub fn spawn(&mut self, serial: u32, parent: u32, name: &str) -> &mut Self {
        let task = Task {
            serial,
            id: u64::from(serial) + 100,
            parent,
            spawned: self.ticks,
            name: truncated(name),
            selected: true,
            exited: false,
        };
        self.tasks.insert(serial, task.clone());
        self.task = serial;
        self.record(&Record::Task(task))
    }

    /// Loads an image into the running task now.
    pub fn map(&mut self, name: &str, start: u64, end: u64) -> &mut Self {
        let image = Image {
            task: self.task,
            kernel: false,
            start,
            end,
            loaded: self.ticks,
            name: truncated(name),
            build_id: Default::default(),
        };
        self.record(&Record::Image(image.clone()));
        self.images.push(image);
        self
    }

    /// A sample with a complete walk: return addresses from the outermost, then the instruction.
    pub fn sample(&mut self, addresses: &[u64], overflows: u16) -> &mut Self {
        self.sample_with(addresses, &[], overflows)
    }

    /// As [`Builder::sample`], of a load or store at `address` by the last of `addresses`.
    pub fn touch(
        &mut self,
        addresses: &[u64],
        access: Access,
        address: u64,
        overflows: u16,
    ) -> &mut Self {
        let instruction = addresses.last().copied().unwrap_or(0);
        let detail = [
            (NodeKind::Cause(Cause::Start), instruction),
            (NodeKind::Access, access.pack().into()),
            (NodeKind::DataAddress, address),
        ];
        self.sample_with(addresses, &detail, overflows)
    }

    /// As [`Builder::sample`], with the nodes of its `detail`.
    pub fn sample_with(
        &mut self,
        addresses: &[u64],
        detail: &[(NodeKind, u64)],
        overflows: u16,
    ) -> &mut Self {
        let mut nodes = vec![(NodeKind::Root(WalkEnd::Complete), 0)];
        nodes.extend(addresses.iter().map(|&address| (NodeKind::Return, address)));
        if let [_, .., leaf] = nodes.as_mut_slice() {
            leaf.0 = NodeKind::Interrupted;
        }
        nodes.extend(detail);
        self.sample_nodes(&nodes, overflows)
    }

    /// A sample with any nodes, from the root to the leaf.
    pub fn sample_nodes(&mut self, nodes: &[(NodeKind, u64)], overflows: u16) -> &mut Self {
        let stack = self.stack(nodes);
        self.sample_of(stack, overflows)
    }

    /// A sample of the stack with this id.
    pub fn sample_of(&mut self, stack: u32, overflows: u16) -> &mut Self {
        self.writer.sample_of(stack, overflows);
        self.writer.ticks += self.step;
        self
    }

    /// See [`StreamWriter::excerpt`].
    pub fn excerpt(&mut self, address: u64, code: [u8; Excerpt::CODE_SIZE]) -> &mut Self {
        self.writer.excerpt(address, code);
        self
    }

    /// See [`StreamWriter::reset_stacks`].
    pub fn reset_stacks(&mut self) -> &mut Self {
        self.writer.reset_stacks();
        self
    }

    /// See [`StreamWriter::reading`].
    pub fn reading(&mut self, number: u32, counts: &[Count], last: bool) -> &mut Self {
        self.writer.reading(number, counts, last);
        self
    }

    /// See [`StreamWriter::record`].
    pub fn record(&mut self, record: &Record) -> &mut Self {
        self.writer.record(record);
        self
    }

    /// See [`StreamWriter::flush`].
    pub fn flush(&mut self) -> &mut Self {
        self.writer.flush();
        self
    }

    /// See [`StreamWriter::describe`].
    pub fn describe(&mut self) -> &mut Self {
        self.writer.describe();
        self
    }

    /// Ends the frame and has the line drop it.
    pub fn drop_frame(&mut self) -> &mut Self {
        let length = self.bytes.len();
        self.flush().bytes.truncate(length);
        self
    }

    /// Closes the stream and loads it, with its timeline.
    pub fn load(&mut self) -> Recording {
        let mut options = Options::default();
        options.timeline = true;
        recording::read(self.finish().as_slice(), &options).expect("a synthetic stream loads")
    }
}
