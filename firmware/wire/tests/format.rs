//! The format against outside truth, and under any input.

use barepmc_wire::{
    armor::Armor,
    frame::{self, Frame, Header, Invalid, MAX_ARMORED, MAX_FRAME, MAX_PAYLOAD, Receiver, Writer},
    *,
};
use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use proptest::{collection::vec, prelude::*};

const ARMORS: [Armor; 2] = [Armor::Binary, Armor::Text];

/// CRC-32C from its definition, one bit at a time.
fn crc32c(bytes: &[u8]) -> u32 {
    let step = |crc: u32, _| crc >> 1 ^ if crc & 1 != 0 { 0x82F6_3B78 } else { 0 };
    !bytes
        .iter()
        .fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), step))
}

fn with_crc(body: &[u8]) -> Vec<u8> {
    [body, &crc32c(body).to_le_bytes()].concat()
}

fn plain(value: &impl serde::Serialize) -> Vec<u8> {
    postcard::to_slice(value, &mut [0; 1024]).unwrap().to_vec()
}

/// A record's bytes, which must be its size and then those of plain postcard.
fn encoded(record: &Record) -> Vec<u8> {
    let mut bytes = [0; 1024];
    let length = frame::encode(record, &mut bytes).unwrap();
    let mut expected = plain(record);
    if !matches!(record, Record::Sample(_)) {
        expected.insert(0, expected.len().try_into().unwrap());
    }
    assert_eq!(&bytes[..length], expected);
    assert_eq!(frame::encode(record, &mut vec![0; length - 1]), None);
    bytes[..length].to_vec()
}

fn sealed(payload: &[u8], header: Header, armor: Armor) -> Vec<u8> {
    let (mut writer, mut line) = (Writer::new(), [0; MAX_ARMORED]);
    assert!(writer.push_encoded(payload));
    let length = writer.seal(header, armor, &mut line);
    line[..length].to_vec()
}

fn symbols(line: &[u8], armor: Armor) -> &[u8] {
    let rest = line.strip_prefix(armor.opening()).unwrap();
    rest.strip_suffix(armor.closing()).unwrap()
}

/// The header and payload of each whole frame.
fn received(line: &[u8]) -> Vec<(Header, Vec<u8>)> {
    let mut receiver = Receiver::new();
    let whole = |&byte| {
        let frame = receiver.push(byte)?.1.ok()?;
        Some((frame.header, frame.unread().to_vec()))
    };
    line.iter().filter_map(whole).collect()
}

#[test]
fn a_frame_has_its_documented_layout_and_checksum() {
    assert_eq!(
        crc32c(b"123456789"),
        0xE306_9283,
        "the published check value"
    );
    let header = Header {
        stream: 0x0403_0201,
        sequence: 0x0807_0605,
        ticks: 0x000C_0B0A_09FF_FFFF,
    };
    let line = sealed(b"abc", header, Armor::Text);
    let frame = STANDARD_NO_PAD.decode(symbols(&line, Armor::Text)).unwrap();
    assert_eq!(
        frame,
        with_crc(b"\x02\x03\x01\x02\x03\x04\x05\x06\x07\x08\x09\x0A\x0B\x0Cabc")
    );
}

#[test]
fn another_version_is_told_from_damage() {
    let parse = |version, length| {
        Frame::parse(&with_crc(
            &[[version, length].as_slice(), &[0; 12]].concat(),
        ))
        .err()
    };
    assert_eq!(
        [parse(1, 0), parse(2, 0), parse(3, 9), parse(1, 9)],
        [
            None,
            None,
            Some(Invalid::Version(3)),
            Some(Invalid::Damaged)
        ]
    );
}

/// What a frame of this version with this payload reads as.
fn read(version: u8, payload: &[u8]) -> Vec<Result<Record, Invalid>> {
    let bytes = with_crc(&[&[version, payload.len() as u8][..], &[0; 12], payload].concat());
    let mut frame = Frame::parse(&bytes).unwrap();
    std::iter::from_fn(|| frame.read()).collect()
}

#[test]
fn what_a_later_driver_adds_is_skipped() {
    let sent = |weight| Ok(Record::Sent { event: 1, weight });
    let payload = [
        [3, 10, 1, 5].as_slice(),
        // An unknown record, whose bytes would pass for a Sent.
        &[5, 99, 3, 10, 1, 6],
        // A Sent with two more fields.
        &[5, 10, 1, 7, 0, 0],
        // A Reply with an unknown error.
        &[5, 17, 1, 1, 1, 99],
        &[3, 10, 1, 8],
        // A size that passes the frame's end.
        &[4, 10, 1, 9],
    ];
    let unknown = || Err(Invalid::Record);
    assert_eq!(
        read(2, &payload.concat()),
        [sent(5), unknown(), sent(7), unknown(), sent(8), unknown()]
    );
    assert_eq!(read(1, &[10, 1, 5, 99, 10, 1, 6]), [sent(5), unknown()]);
}

#[test]
fn a_sample_has_its_documented_layout() {
    let sample = Sample {
        stack: 1,
        task: 2,
        time: 3,
        overflows: 5,
        cpu_and_doublings: Sample::pack_cpu(0xABC, 3),
        context: Sample::pack_context(15, 3, true),
    };
    assert_eq!(
        encoded(&Record::Sample(sample)),
        [
            0, 1, 0, 0, 0, 2, 0, 0, 0, 3, 0, 0, 0, 5, 0, 0xBC, 0x3A, 0xEF
        ]
    );
    assert_eq!(
        (sample.cpu(), sample.weight(), sample.event(), sample.ring()),
        (0xABC, 40, 15, 3)
    );
}

#[test]
fn a_stack_node_has_its_documented_layout() {
    let bytes = |id, parent, address| {
        let node = StackNode {
            id,
            parent,
            address,
            kind: 0x42,
        };
        node.to_record(&mut [0; _]).to_vec()
    };
    assert_eq!(
        bytes(300, 298, 0x10_0000),
        [9, 1, 0xAC, 2, 2, 0x80, 0x80, 0x80, 1, 0x42]
    );
    assert_eq!(bytes(1, 0, u64::MAX), [5, 1, 1, 1, 1, 0x42]);
    assert_eq!(
        bytes(u32::MAX, 0, 1 << 63).len(),
        StackNode::MAX_RECORD_SIZE
    );
}

#[test]
fn a_name_is_escaped_and_shortened_as_documented() {
    assert_eq!(
        name_digest(b"foobar"),
        0x8594_4171_F739_67E8,
        "FNV's own test value"
    );
    assert_eq!(fitted::<64>(b"gr\xF6\xDFe"), r"gr\xf6\xdfe");
    let long = ["a".repeat(32), "b".repeat(11), "c".repeat(22)];
    let hash = name_digest(long.concat().as_bytes());
    let expected = format!("{}~{:08x}~{}", long[0], (hash ^ hash >> 32) as u32, long[2]);
    assert_eq!(fitted::<64>(long.concat().as_bytes()), *expected);
}

#[test]
fn node_kinds_survive_packing() {
    let kinds: Vec<_> = (0..=255)
        .filter_map(|byte| Some((byte, NodeKind::unpack(byte)?)))
        .collect();
    // Addresses, labels, detail, heap blocks, stack words, roots and copied words.
    assert_eq!(kinds.len(), 4 + 5 + 9 + 3 + 64 + 7 + 64);
    assert!(kinds.iter().all(|&(byte, kind)| kind.pack() == byte));
}

#[test]
fn an_access_has_its_documented_layout() {
    let access = barepmc_wire::Access {
        source: barepmc_wire::DataSource::OtherCoreModified,
        is_load: true,
        is_store: false,
        is_locked: true,
        missed_tlb: false,
        is_on_stack: true,
        latency: 0xABCD,
    };
    assert_eq!(access.pack(), 0x0ABC_D156);
    assert_eq!(barepmc_wire::Access::unpack(0x0ABC_D156), access);
}

fn fits_and_returns(record: Record) {
    assert!(
        Writer::new().push(&record),
        "{record:?} does not fit a frame"
    );
    assert_eq!(read(1, &plain(&record)), [Ok(record.clone())]);
    let (line, mut bytes) = (
        sealed(&encoded(&record), Header::default(), Armor::Binary),
        [0; MAX_FRAME],
    );
    let bytes = Armor::Binary.decode(symbols(&line, Armor::Binary), &mut bytes);
    let mut frame = Frame::parse(bytes.unwrap()).unwrap();
    assert_eq!((frame.read(), frame.read()), (Some(Ok(record)), None));
}

fn request_fits_and_returns(request: Request) {
    let (mut line, mut bytes) = ([0; MAX_ARMORED], [0; MAX_FRAME]);
    let length = frame::seal_request(&request, Header::default(), Armor::Binary, &mut line);
    let bytes = Armor::Binary.decode(symbols(&line[..length], Armor::Binary), &mut bytes);
    let frame = Frame::parse(bytes.unwrap()).unwrap();
    assert_eq!((frame.version, frame.unread()), (1, &*plain(&request)));
    assert_eq!(frame.request(), Some(request));
}

#[test]
#[rustfmt::skip]
fn the_largest_of_every_record_and_request_fits_a_frame() {
    let (a, b, c, d) = (u8::MAX, u16::MAX, u32::MAX, u64::MAX);
    let long = "x".repeat(200);
    let name = || truncated(&long);
    let error = Error::NoSuchTask { id: d };
    let config = EventConfig { name: name(), select: d, extra_msr: c, extra_value: d, period: c, ..EventConfig::new(Code::Portable(a)) };
    [
        Record::Hello(Hello { boot: c, pointer_bytes: a, ticks_per_second: d, code_anchor: d, data_anchor: d, has_timer: true, has_tasks: true }),
        Record::Cpu(Cpu {
            first: b, count: b, vendor: Vendor::Other, family: b, model: a, stepping: a, core: CoreKind::Small, hypervisor: true,
            emulated: true, scheme: Ok(Scheme::Intel(a)), counters: d, held: d, width: a, can_sample: true,
        }),
        Record::Measurement(Measurement { source: Source::Timer, events: a, started: d, maskable: true, selects_tasks: true }),
        Record::Event { index: a, config: config.clone() },
        Record::Image(Image { task: c, kernel: true, start: d, end: d, loaded: d, name: name(), build_id: [a; 32].into() }),
        Record::Task(Task { serial: c, id: d, parent: c, spawned: d, name: truncated(&long), selected: true, exited: true }),
        Record::CpuStatus(CpuStatus {
            cpu: b, sampling_nmis: d, foreign_nmis: d, late_nmis: d, throttled: d, nmi_ticks: d, lost_logs: d, failure: Some(error),
        }),
        Record::Overflows(Overflows { cpu: b, event: a, weight: d, lost_ring_full: d, lost_no_interrupt: d }),
        Record::Sent { event: a, weight: d },
        Record::Status(Status { drain_ticks: d, stack_table_resets: c, untracked_tasks: c, untracked_images: c }),
        Record::Count(Count { reading: c, event: a, cpu: Some(b), task: c, value: d, enabled: d, running: d }),
        Record::Reading { number: c, ticks: d, counts: c, last: true },
        Record::Slice(Slice { cpu: b, task: c, event: a, ended: d, ticks: d, value: d }),
        Record::RegionSum(RegionSum { name: d, event: a, passes: d, value: Some(d) }),
        Record::Region(Region { name: truncated(&long), cpu: b, event: a, ended: d, ticks: d, value: Some(d) }),
        Record::End { ticks: d, panicked: true },
        Record::Reply { host: c, request: c, result: Err(error) },
        Record::Note { key: NoteKey::Command, continued: true, value: [a; 160].into() },
        Record::Excerpt(Excerpt { task: c, time: c, address: d, user: true, code: [a; 32] }),
        Record::Capabilities(Capabilities { bits: c }),
    ].into_iter().for_each(fits_and_returns);
    [
        Request::Event(config),
        Request::TaskId(d),
        Request::Pattern([Transition { from: a, first: a, last: a, to: a }; 32].into()),
        Request::Start(Start { events: a, descendants: true, log_switches: true, read_every_ms: c }),
        Request::DefineStacks([c; Request::MAX_STACKS].into()),
    ].into_iter().for_each(request_fits_and_returns);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn armor_round_trips(bytes in vec(any::<u8>(), 0..=MAX_FRAME)) {
        for armor in ARMORS {
            let (mut line, mut back) = ([0; MAX_ARMORED], [0; MAX_FRAME]);
            let length = armor.encode(&bytes, &mut line).unwrap();
            let symbols = symbols(&line[..length], armor);
            prop_assert_eq!(armor.decode(symbols, &mut back), Some(&bytes[..]));
            match armor {
                Armor::Binary => prop_assert!(symbols.iter().all(|symbol| !symbol.is_ascii())),
                Armor::Text => prop_assert_eq!(symbols, &STANDARD_NO_PAD.encode(&bytes).into_bytes()),
            }
            for at in 0..symbols.len() {
                let mut spoilt = symbols.to_vec();
                spoilt[at] = b' ';
                prop_assert_eq!(armor.decode(&spoilt, &mut back), None);
            }
            prop_assert_eq!(armor.encode(&bytes, &mut line[..length - 1]), None);
        }
    }

    #[test]
    fn samples_have_one_size_and_the_quick_encoders_agree_with_postcard(fields: (u32, u32, u32, u16, u16, u8), address: u64, shift in 0..32_u32) {
        let (stack, task, time, overflows, cpu_and_doublings, context) = fields;
        let sample = Sample { stack: stack >> shift, task: task >> shift, time, overflows, cpu_and_doublings, context };
        let node = StackNode { id: stack >> shift, parent: task >> shift, address: (address as i64 >> (2 * shift)) as u64, kind: context };
        prop_assert_eq!(encoded(&Record::Sample(sample)), sample.to_record());
        fits_and_returns(Record::Sample(sample));
        let mut bytes = [0; StackNode::MAX_RECORD_SIZE];
        prop_assert_eq!(encoded(&Record::StackNode(node)), node.to_record(&mut bytes));
        fits_and_returns(Record::StackNode(node));
        let excerpt = Excerpt { task, time, address, user: shift & 1 != 0, code: std::array::from_fn(|at| context ^ at as u8) };
        prop_assert_eq!(encoded(&Record::Excerpt(excerpt)), excerpt.to_record());
    }

    #[test]
    fn requests_are_read_as_postcard_reads_them(numbers: (u64, u32, u64, u64, u32, u8), flags: [bool; 4], damage: (prop::sample::Index, u8)) {
        let (select, extra_msr, extra_value, counters, period, byte) = numbers;
        let [kernel, user, adaptive, per_task] = flags;
        let config = EventConfig {
            name: truncated("né"), code: Code::Portable(byte), select, extra_msr, extra_value, counters, core: CoreKind::Big,
            cpus: CpuSet::of([byte.into()]).unwrap(), kernel, user, mode: Mode::SampleInDetail(barepmc_wire::Detail { bits: byte }), period, adaptive, depth: !byte, per_task,
        };
        for request in [
            Request::Describe,
            Request::Event(config),
            Request::TaskId(select),
            Request::Pattern([Transition { from: 1, first: 2, last: 3, to: byte }; 32].into()),
            Request::Start(Start { events: byte, descendants: kernel, log_switches: user, read_every_ms: period }),
            Request::Read,
            Request::Stop,
            Request::DefineStacks([period, extra_msr].into()),
        ] {
            let whole = plain(&request);
            request_fits_and_returns(request);
            let at = damage.0.index(whole.len());
            let spoil = |at: usize| [&whole[..at], &[damage.1], &whole[at + 1..], &[0; 40]].concat();
            // The second byte is a list's length.
            for payload in [whole[..at].to_vec(), spoil(at), spoil(at.min(1)), spoil(0)] {
                let bytes = with_crc(&[&[1, payload.len() as u8][..], &[0; 12], &payload].concat());
                prop_assert_eq!(Frame::parse(&bytes).unwrap().request(), postcard::from_bytes(&payload).ok());
            }
        }
    }

    #[test]
    fn a_samples_time_is_recovered_from_its_frames(ticks in 0..1_u64 << 55, delay in 0..1_u64 << 40) {
        let sample = Sample { time: (ticks >> Sample::TIME_SHIFT) as u32, ..Sample::default() };
        let line = sealed(&[], Header { ticks: ticks + delay, ..Header::default() }, Armor::Binary);
        prop_assert_eq!(sample.ticks(received(&line)[0].0.ticks), ticks & !1023);
    }

    #[test]
    fn a_frame_is_found_after_any_noise(noise in vec(any::<u8>(), 0..600), payload in vec(any::<u8>(), 0..=MAX_PAYLOAD), stream: u32, sequence: u32) {
        let header = Header { stream, sequence, ticks: 0 };
        for armor in ARMORS {
            prop_assert_eq!(received(&[noise.clone(), sealed(&payload, header, armor)].concat()), [(header, payload.clone())]);
        }
    }

    #[test]
    fn damage_never_gives_another_frame(payload in vec(any::<u8>(), 0..=MAX_PAYLOAD), damage in vec(any::<(prop::sample::Index, u8, u8)>(), 1..4)) {
        for armor in ARMORS {
            let mut line = sealed(&payload, Header::default(), armor);
            for (place, kind, byte) in &damage {
                let at = place.index(line.len());
                match kind % 3 {
                    0 => line[at] ^= 1 << (byte % 8),
                    1 => line.insert(at, *byte),
                    _ => _ = line.remove(at),
                }
            }
            prop_assert!(received(&line).iter().all(|frame| *frame == (Header::default(), payload.clone())));
        }
    }

    #[test]
    fn names_that_differ_anywhere_stay_apart(text in "[a-zé→]{1,200}", place: prop::sample::Index, flip in 1..=255_u8) {
        let mut other = text.clone().into_bytes();
        other[place.index(text.len())] ^= flip;
        let name: TaskName = fitted(text.as_bytes());
        prop_assert_ne!(&name, &fitted::<64>(&other));
        prop_assert_eq!(name == *text, text.len() <= 64);
        prop_assert!(name.starts_with(&*truncated::<32>(&text)) && name.chars().last() == text.chars().last());
    }

    #[test]
    fn a_name_is_cut_between_characters(text in vec(any::<char>(), 0..40).prop_map(String::from_iter)) {
        let name = truncated::<32>(&text);
        let next = text.strip_prefix(name.as_str()).unwrap().chars().next();
        prop_assert!(next.is_none_or(|next| name.len() + next.len_utf8() > 32));
    }
}
