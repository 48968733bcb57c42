//! Writes a stream as the driver would: descriptions, stack definitions and samples, in frames.

use std::collections::{BTreeMap, HashMap, HashSet};

use barepmc_wire::{
    Capabilities, Count, Cpu, CpuStatus, EventConfig, Excerpt, Hello, Image, Measurement, NodeKind,
    Overflows, Record, Sample, Source, StackNode, Status, Task,
    armor::Armor,
    frame::{Header, MAX_ARMORED, Writer},
};

/// One stream. Set the public fields at any time; they apply to what is written next. The first
/// record is preceded by a description.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the fields are those of the records")]
pub struct StreamWriter {
    pub stream: u32,
    pub armor: Armor,
    pub hello: Hello,
    pub model: Cpu,
    pub source: Source,
    pub selects_tasks: bool,
    pub events: Vec<EventConfig>,
    pub images: Vec<Image>,
    pub tasks: BTreeMap<u32, Task>,
    pub tallies: BTreeMap<(u16, u8), Overflows>,
    pub cpu_status: BTreeMap<u16, CpuStatus>,
    pub status: Status,
    /// The clock, which starts at [`StreamWriter::STARTED`].
    pub ticks: u64,
    /// The context of the next samples.
    pub event: u8,
    pub cpu: u16,
    pub task: u32,
    pub ring: u8,
    pub interrupts_off: bool,
    pub doublings: u8,
    /// What has been written so far, but for an unfinished frame.
    pub bytes: Vec<u8>,
    writer: Writer,
    sequence: u32,
    described: bool,
    ids: HashMap<(u32, u64, NodeKind), u32>,
    last_id: u32,
    defined: HashSet<u32>,
    sent: BTreeMap<u8, u64>,
}

impl StreamWriter {
    /// The clock at the start of the measurement. It runs at 1 GHz.
    pub const STARTED: u64 = 1 << 30;

    /// A 64-bit kernel on the CPUs of `model`, with no events yet.
    pub fn new(source: Source, model: Cpu) -> Self {
        Self {
            stream: 1,
            armor: Armor::Binary,
            hello: Hello {
                boot: 1,
                pointer_bytes: 8,
                ticks_per_second: 1_000_000_000,
                code_anchor: 0,
                data_anchor: 0,
                has_timer: true,
                has_tasks: false,
            },
            model,
            source,
            selects_tasks: false,
            events: Vec::new(),
            images: Vec::new(),
            tasks: BTreeMap::new(),
            tallies: BTreeMap::new(),
            cpu_status: BTreeMap::new(),
            status: Status::default(),
            ticks: Self::STARTED,
            event: 0,
            cpu: 0,
            task: 0,
            ring: 0,
            interrupts_off: false,
            doublings: 0,
            bytes: Vec::new(),
            writer: Writer::new(),
            sequence: 0,
            described: false,
            ids: HashMap::new(),
            last_id: 0,
            defined: HashSet::new(),
            sent: BTreeMap::new(),
        }
    }

    /// Defines a stack as far as needed, and returns its id.
    pub fn stack(&mut self, nodes: &[(NodeKind, u64)]) -> u32 {
        self.begin();
        nodes.iter().fold(0, |parent, &(kind, address)| {
            let id = *self.ids.entry((parent, address, kind)).or_insert_with(|| {
                self.last_id += 1;
                self.last_id
            });
            if self.defined.insert(id) {
                self.record(&Record::StackNode(StackNode {
                    id,
                    parent,
                    address,
                    kind: kind.pack(),
                }));
            }
            id
        })
    }

    /// A sample of the stack with this id.
    pub fn sample_of(&mut self, stack: u32, overflows: u16) {
        let (cpu, event) = (self.cpu, self.event);
        let sample = Sample {
            stack,
            task: self.task,
            time: (self.ticks >> Sample::TIME_SHIFT) as u32,
            overflows,
            cpu_and_doublings: Sample::pack_cpu(cpu, self.doublings),
            context: Sample::pack_context(event, self.ring, self.interrupts_off),
        };
        self.record(&Record::Sample(sample));
        self.overflows().weight += sample.weight();
        *self.sent.entry(event).or_default() += sample.weight();
        self.cpu_status
            .entry(cpu)
            .or_insert(CpuStatus {
                cpu,
                ..CpuStatus::default()
            })
            .sampling_nmis += u64::from(overflows);
        self.model.count = self.model.count.max(cpu + 1);
    }

    /// The code that ran at `address`, in the present task and ring.
    pub fn excerpt(&mut self, address: u64, code: [u8; Excerpt::CODE_SIZE]) {
        self.record(&Record::Excerpt(Excerpt {
            task: self.task,
            time: (self.ticks >> Sample::TIME_SHIFT) as u32,
            address,
            user: self.ring != 0,
            code,
        }));
    }

    /// The overflows of the present CPU and event.
    pub fn overflows(&mut self) -> &mut Overflows {
        let (cpu, event) = (self.cpu, self.event);
        self.tallies.entry((cpu, event)).or_insert(Overflows {
            cpu,
            event,
            ..Overflows::default()
        })
    }

    /// Empties the stack table, so that the same stacks get new ids.
    pub fn reset_stacks(&mut self) {
        self.ids.clear();
        self.status.stack_table_resets += 1;
    }

    /// A whole reading. The counts' own `reading` is ignored.
    pub fn reading(&mut self, number: u32, counts: &[Count], last: bool) {
        for count in counts {
            self.record(&Record::Count(Count {
                reading: number,
                ..*count
            }));
        }
        self.record(&Record::Reading {
            number,
            ticks: self.ticks,
            counts: counts.len() as u32,
            last,
        });
    }

    fn begin(&mut self) {
        if !self.described {
            self.describe();
        }
    }

    /// Any record.
    pub fn record(&mut self, record: &Record) {
        self.begin();
        if !self.writer.push(record) {
            self.flush();
            assert!(self.writer.push(record), "every record fits an empty frame");
        }
    }

    /// Ends the frame.
    pub fn flush(&mut self) {
        if !self.writer.is_empty() {
            let mut line = [0; MAX_ARMORED];
            let header = Header {
                stream: self.stream,
                sequence: self.sequence,
                ticks: self.ticks,
            };
            let length = self.writer.seal(header, self.armor, &mut line);
            self.bytes.extend_from_slice(&line[..length]);
            self.sequence += 1;
        }
    }

    /// Ends the frame, and goes on in a new stream.
    pub fn next_stream(&mut self) {
        self.flush();
        self.stream += 1;
        (self.sequence, self.described) = (0, false);
    }

    /// The description, which is that of an idle kernel if there are no events.
    pub fn describe(&mut self) {
        self.described = true;
        self.defined.clear();
        let mut capabilities = Capabilities::RANDOM_SAMPLING
            .with(Capabilities::STACK_COPIES)
            .with(Capabilities::CHECKED_COUNTERS);
        if self.source == Source::EmulatedOutside {
            capabilities = capabilities.with(Capabilities::DETAIL);
        }
        let mut records = vec![
            Record::Hello(self.hello),
            Record::Capabilities(capabilities),
            Record::Cpu(self.model),
        ];
        if !self.events.is_empty() {
            records.push(Record::Measurement(Measurement {
                source: self.source,
                events: self.events.len() as u8,
                started: Self::STARTED,
                maskable: false,
                selects_tasks: self.selects_tasks,
            }));
        }
        records.extend(
            (0..)
                .zip(self.events.clone())
                .map(|(index, config)| Record::Event { index, config }),
        );
        records.extend(self.images.iter().cloned().map(Record::Image));
        records.extend(self.tasks.values().cloned().map(Record::Task));
        records.extend(self.cpu_status.values().copied().map(Record::CpuStatus));
        records.extend(self.tallies.values().copied().map(Record::Overflows));
        records.extend((0..self.events.len() as u8).map(|event| Record::Sent {
            event,
            weight: self.sent.get(&event).copied().unwrap_or(0),
        }));
        records.push(Record::Status(self.status));
        for record in &records {
            self.record(record);
        }
    }

    /// Closes the stream as a kernel does, and returns all its bytes.
    pub fn finish(&mut self) -> Vec<u8> {
        for _ in 0..2 {
            self.describe();
            self.record(&Record::End {
                ticks: self.ticks,
                panicked: false,
            });
            self.flush();
        }
        std::mem::take(&mut self.bytes)
    }
}
