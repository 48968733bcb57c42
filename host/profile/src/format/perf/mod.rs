//! Linux's `perf.data`.
//!
//! Every image, the kernel too, is written as a file that a process has mapped. perf then reads
//! symbols from the ELF file at that path, and never from the kernel that it runs on.

mod detail;

use std::io::{self, Write};

use barepmc_wire::{Code, Detail, Label};
use foldhash::{HashMap, HashSet};

use crate::profile::{
    BranchesId, Bucket, EventProfile, Place, Profile, Site, SiteKind, StackId, Touch,
};

const HEADER_SIZE: u64 = 104;
/// The first size of `perf_event_attr` that tells of branches, which is that of Linux 3.4.
const ATTRIBUTES_SIZE: u32 = 80;
const SECTION_SIZE: u64 = 16;
const FEATURE_EVENT_DESCRIPTIONS: u64 = 1 << 12;

const TYPE_SOFTWARE: u32 = 1;
const TYPE_RAW: u32 = 4;
/// IP, TID, TIME, CALLCHAIN, CPU, PERIOD and IDENTIFIER.
const SAMPLE_TYPE: u64 = 1 | 1 << 1 | 1 << 2 | 1 << 5 | 1 << 7 | 1 << 8 | 1 << 16;
/// ADDR, WEIGHT and DATA_SRC.
const SAMPLE_DATA: u64 = 1 << 3 | 1 << 14 | 1 << 15;
const SAMPLE_BRANCHES: u64 = 1 << 11;
/// In `branch_sample_type`: branches of every kind, in user mode.
const ANY_USER_BRANCH: u64 = 1 | 1 << 3;

/// Keeps perf from asking for the symbols of the Linux that it runs on.
const EXCLUDE_KERNEL: u64 = 1 << 5;
/// Where the number of `p`s in an event's spec lies among its flags.
const PRECISE_SHIFT: u32 = 15;
const MAPS_DATA: u64 = 1 << 17;

const RECORD_MMAP: u32 = 1;
const RECORD_COMM: u32 = 3;
const RECORD_SAMPLE: u32 = 9;
const MISC_USER: u16 = 2;
const MISC_MMAP_DATA: u16 = 1 << 13;
const MISC_EXACT_IP: u16 = 1 << 14;
const CONTEXT_USER: u64 = -512i64 as u64;
/// perf takes the addresses from here up for changes of context.
const FIRST_CONTEXT: u64 = -4095i64 as u64;
/// Above Linux's largest process id. Tasks whose own id cannot serve are numbered from here.
const SPARE_IDS: u32 = 1 << 22;

/// A frame with no address lies in a page of its own, mapped under its name. No x86 has these.
fn marker_pages() -> impl Iterator<Item = (SiteKind, u64)> {
    let labels = Label::ALL.map(SiteKind::Label);
    let kinds = [SiteKind::Missing, SiteKind::Truncated]
        .into_iter()
        .chain(labels);
    kinds.zip((1 << 63..).step_by(PAGE as usize))
}

const PAGE: u64 = 4096;

/// perf's views of memory and branches count records and ignore their periods. A merged sample with
/// either is therefore written once for each period, up to this many times.
const MOST_REPEATS: u64 = 1 << 12;

/// Writes all of `profile`'s events. A record that merged several samples keeps their sum as its
/// period, unless it has data or branches. The recording must have kept its [`timeline`](crate::recording::Options::timeline).
pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    // The header gives the data's size, and the output may be a pipe.
    let mut data_size = 0;
    Records::new(profile).each(&mut |record| {
        data_size += record.len() as u64;
        Ok(())
    })?;
    let events = profile.events.len() as u64;
    let entry_size = u64::from(ATTRIBUTES_SIZE) + SECTION_SIZE;
    let entries = HEADER_SIZE + 8 * events;
    let data = entries + entry_size * events;

    let mut head = b"PERFILE2".to_vec();
    put(
        &mut head,
        &[HEADER_SIZE, entry_size, entries, entry_size * events],
    );
    put(
        &mut head,
        &[data, data_size, 0, 0, FEATURE_EVENT_DESCRIPTIONS, 0, 0, 0],
    );
    put(&mut head, &Vec::from_iter(1..=events));
    let mut descriptions = Vec::new();
    put(&mut descriptions, &[pair(events as u32, ATTRIBUTES_SIZE)]);
    for (event, index) in profile.events.iter().zip(0..) {
        put(&mut head, &attributes(profile, event));
        put(&mut head, &[HEADER_SIZE + 8 * index, 8]);
        let name = padded(event.name.as_bytes());
        put(&mut descriptions, &attributes(profile, event));
        put(&mut descriptions, &[pair(1, name.len() as u32)]);
        descriptions.extend(name);
        put(&mut descriptions, &[index + 1]);
    }
    out.write_all(&head)?;
    Records::new(profile).each(&mut |record| out.write_all(record))?;
    let mut features = Vec::new();
    put(
        &mut features,
        &[data + data_size + SECTION_SIZE, descriptions.len() as u64],
    );
    out.write_all(&features)?;
    out.write_all(&descriptions)
}

fn address_of(site: &Site) -> u64 {
    let address = site.instruction().0.wrapping_add(site.load_offset);
    let marker = marker_pages().find(|it| it.0 == site.kind);
    marker.map_or(address.min(FIRST_CONTEXT - 1), |it| it.1)
}

fn put(bytes: &mut Vec<u8>, words: &[u64]) {
    for word in words {
        bytes.extend_from_slice(&word.to_le_bytes());
    }
}

/// Two 32-bit fields in one word.
fn pair(first: u32, second: u32) -> u64 {
    u64::from(first) | u64::from(second) << 32
}

/// A string with its terminator, in whole words.
fn padded(text: &[u8]) -> Vec<u8> {
    let mut bytes = text.to_vec();
    bytes.resize((text.len() + 1).next_multiple_of(8), 0);
    bytes
}

/// All events have the same fields, since perf refuses to show one that any event lacks.
fn attributes(profile: &Profile, event: &EventProfile) -> [u64; 10] {
    let (kind, select) = match event.config.code {
        Code::Time => (TYPE_SOFTWARE, 0),
        _ => (TYPE_RAW, event.config.select),
    };
    let period = event.config.period.into();
    let when = |condition, bits| if condition { bits } else { 0 };
    let (has_data, has_branches) = (profile.has_data(), profile.has_branches());
    let has = |detail| u64::from(event.config.mode.detail().has(detail));
    let precision = has(Detail::PRECISE) + has(Detail::EXACT);
    [
        pair(kind, ATTRIBUTES_SIZE),
        select,
        period,
        SAMPLE_TYPE | when(has_data, SAMPLE_DATA) | when(has_branches, SAMPLE_BRANCHES),
        0,
        EXCLUDE_KERNEL | precision << PRECISE_SHIFT | when(has_data, MAPS_DATA),
        0,
        0,
        0,
        when(has_branches, ANY_USER_BRANCH),
    ]
}

type Sink<'a> = dyn FnMut(&[u8]) -> io::Result<()> + 'a;

/// What perf has been told of one task.
struct Process {
    id: u32,
    /// Each mapped image, with the addresses that it spans.
    mapped: Vec<(Place, u64, u64)>,
    /// The stacks, branches and files of variables whose images are all mapped.
    ready: HashSet<(StackId, Option<BranchesId>, Option<Place>)>,
}

struct Records<'a> {
    profile: &'a Profile,
    processes: HashMap<u32, Process>,
    ids: HashSet<u32>,
    record: Vec<u8>,
}

fn emit(
    record: &mut Vec<u8>,
    (kind, misc): (u32, u16),
    sink: &mut Sink,
    fill: impl FnOnce(&mut Vec<u8>),
) -> io::Result<()> {
    record.clear();
    record.extend(kind.to_le_bytes());
    record.extend((MISC_USER | misc).to_le_bytes());
    record.extend([0; 2]);
    fill(record);
    let size = u16::try_from(record.len()).map_err(io::Error::other)?;
    record[6..8].copy_from_slice(&size.to_le_bytes());
    sink(record)
}

impl<'a> Records<'a> {
    fn new(profile: &'a Profile) -> Self {
        Self {
            profile,
            processes: HashMap::default(),
            ids: HashSet::default(),
            record: Vec::new(),
        }
    }

    /// Passes every record to `sink`, with the samples of all events in order of time.
    fn each(mut self, sink: &mut Sink) -> io::Result<()> {
        let events = &self.profile.events;
        let mut rest: Vec<&[Bucket]> = events.iter().map(|it| &it.timeline[..]).collect();
        loop {
            let firsts = rest
                .iter()
                .enumerate()
                .filter_map(|(at, it)| Some((at, it.first()?)));
            let Some((index, bucket)) = firsts.min_by_key(|(_, it)| it.nanoseconds) else {
                return Ok(());
            };
            rest[index] = &rest[index][1..];
            let event = &events[index];
            let id = self.introduce(event, bucket, sink)?;
            let is_counted_by_record = event.has_data() || event.has_branches();
            let repeats = bucket.weight.min(if is_counted_by_record {
                MOST_REPEATS
            } else {
                1
            });
            for repeat in 0..repeats {
                let weight = (bucket.weight + repeat) / repeats;
                self.sample(index, bucket, (id, weight), sink)?;
            }
        }
    }

    /// Writes `weight` samples of the event at `index`, in the process `id`, as one record.
    fn sample(
        &mut self,
        index: usize,
        bucket: &Bucket,
        (id, weight): (u32, u64),
        sink: &mut Sink,
    ) -> io::Result<()> {
        let (profile, catalog) = (self.profile, &*self.profile.catalog);
        let event = &profile.events[index];
        let period = weight * u64::from(event.config.period.max(1));
        let sites = catalog[bucket.stack].sites.iter().rev();
        let chain = sites.map(|&it| address_of(&catalog[it]));
        let touch = (profile.has_data()).then(|| event.touch(bucket).unwrap_or(&Touch::UNKNOWN));
        let misc = if profile.is_exact(bucket) {
            MISC_EXACT_IP
        } else {
            0
        };
        emit(&mut self.record, (RECORD_SAMPLE, misc), sink, |record| {
            let leaf = chain.clone().next().unwrap_or(0);
            put(
                record,
                &[index as u64 + 1, leaf, pair(id, id), bucket.nanoseconds],
            );
            if let Some(touch) = touch {
                put(record, &[touch.address]);
            }
            put(record, &[bucket.cpu.into(), period]);
            put(record, &[chain.len() as u64 + 1, CONTEXT_USER]);
            chain.for_each(|address| put(record, &[address]));
            if profile.has_branches() {
                let branches = profile.branches_of(event, bucket);
                put(record, &[branches.len() as u64]);
                for branch in branches {
                    let [from, to] = [branch.from, branch.to].map(|it| address_of(&catalog[it]));
                    put(record, &[from, to, detail::branch_flags(branch.prediction)]);
                }
            }
            if let Some(Touch { access, .. }) = touch {
                put(
                    record,
                    &[access.latency.into(), detail::data_source(*access)],
                );
            }
        })
    }

    /// Names the sample's task and maps the images of its addresses, unless that was done. Gives
    /// the process id.
    fn introduce(
        &mut self,
        event: &EventProfile,
        bucket: &Bucket,
        sink: &mut Sink,
    ) -> io::Result<u32> {
        let (profile, catalog) = (self.profile, &*self.profile.catalog);
        if !self.processes.contains_key(&bucket.task) {
            let task = profile.tasks.get(&bucket.task);
            let own = task.and_then(|(id, _)| u32::try_from(*id).ok());
            let own = own.filter(|&id| (1..SPARE_IDS).contains(&id) && self.ids.insert(id));
            let id = own.unwrap_or(SPARE_IDS + self.processes.len() as u32);
            let name = task.map_or(profile.kernel_name(), |(_, name)| name);
            emit(&mut self.record, (RECORD_COMM, 0), sink, |record| {
                put(record, &[pair(id, id)]);
                record.extend(padded(&name.as_bytes()[..name.floor_char_boundary(15)]));
            })?;
            for (kind, page) in marker_pages() {
                emit(&mut self.record, (RECORD_MMAP, 0), sink, |record| {
                    put(record, &[pair(id, id), page, PAGE, 0]);
                    record.extend(padded(kind.marker().unwrap_or_default().as_bytes()));
                })?;
            }
            let (mapped, ready) = Default::default();
            self.processes
                .insert(bucket.task, Process { id, mapped, ready });
        }
        let process = self.processes.get_mut(&bucket.task).expect("just inserted");
        let variable = event.touch(bucket).and_then(Touch::in_file).map(|it| it.0);
        let key = (bucket.stack, event.branches(bucket), variable);
        if process.ready.contains(&key) {
            return Ok(process.id);
        }
        let ends = (profile.branches_of(event, bucket)).flat_map(|it| [&it.from, &it.to]);
        let sites = ends.chain(&catalog[bucket.stack].sites);
        let places = sites.map(|&it| Place {
            binary: catalog[it].binary,
            load_offset: catalog[it].load_offset,
        });
        for place in places.chain(variable) {
            let is_new = process.mapped.iter().all(|it| it.0 != place);
            let Some(elf) = catalog.elf(place.binary).filter(|_| is_new) else {
                continue;
            };
            // Code comes last, and so takes its own part of any segment that it shares with data.
            let data = profile
                .has_data()
                .then(|| elf.segments())
                .into_iter()
                .flatten();
            let data = data.map(|(range, file_offset)| (range, file_offset, MISC_MMAP_DATA));
            let code = elf
                .code_ranges()
                .map(|(range, at)| (range, at.unwrap_or(0), 0));
            for (range, file_offset, misc) in data.chain(code) {
                let start = range.start.wrapping_add(place.load_offset);
                let end = start.saturating_add(range.end - range.start);
                // A later image at the same address replaces the earlier one, for perf as well.
                let overlaps =
                    |it: &&(Place, u64, u64)| it.0 != place && it.1 < end && start < it.2;
                while let Some(&(replaced, ..)) = process.mapped.iter().find(overlaps) {
                    process.mapped.retain(|it| it.0 != replaced);
                    process.ready.clear();
                }
                process.mapped.push((place, start, end));
                emit(&mut self.record, (RECORD_MMAP, misc), sink, |record| {
                    let ids = pair(process.id, process.id);
                    put(record, &[ids, start, end - start, file_offset]);
                    record.extend(padded(elf.path().as_os_str().as_encoded_bytes()));
                })?;
            }
        }
        process.ready.insert(key);
        Ok(process.id)
    }
}
