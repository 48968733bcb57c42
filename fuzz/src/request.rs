//! Any requests, sent to the real driver on a model of a PMU. No register access may fault, what
//! the kernel sends must add up, and it must still obey afterwards.

use std::{collections::VecDeque, mem::MaybeUninit, ops::Range, ptr::NonNull, sync::Mutex};

use barepmc::{Hardware, Kernel, Line, Profiler, Registers, Setup, Task};
use barepmc_profile::internal::{decode::Item, recording::Capture};
use barepmc_vpmu::{DataAccess, Event, Level, MODELS, Operation, Pmu, Ring};
use barepmc_wire::{
    Code, Detail, EventConfig, Mode, Record, Request, Start,
    armor::Armor,
    frame::{self, Header},
};

use crate::{byte, bytes, sealed};

const APIC_PAGE: usize = 0xFEE0_0000;
const LVT_COUNTERS: usize = APIC_PAGE + 0x340;
const FIRST_EXTENDED_LVT: usize = APIC_PAGE + 0x500;
const REGISTERS: Registers = Registers {
    frame_pointer: 0,
    instruction_pointer: 0x1000,
    code_segment: 8,
    flags: 0x202,
    stack_pointer: 0,
};

struct Machine {
    pmu: Mutex<Pmu>,
    ticks: Mutex<u64>,
}

// SAFETY: no method touches the real CPU, and the addresses are only compared.
unsafe impl Hardware for &Machine {
    fn cpuid(&self, eax: u32, ecx: u32, edx: u32) -> [u32; 4] {
        self.pmu.lock().unwrap().cpuid(eax, ecx, edx)
    }

    fn ticks(&self) -> u64 {
        let mut ticks = self.ticks.lock().unwrap();
        *ticks += 100;
        *ticks
    }

    unsafe fn read_msr(&self, msr: u32) -> u64 {
        match msr {
            0x1B => APIC_PAGE as u64 | 0x900,
            _ => self.pmu.lock().unwrap().rdmsr(msr).unwrap(),
        }
    }

    unsafe fn write_msr(&self, msr: u32, value: u64) {
        self.pmu.lock().unwrap().wrmsr(msr, value).unwrap();
    }

    unsafe fn read_mmio(&self, register: NonNull<u32>) -> u32 {
        match register.addr().get() {
            LVT_COUNTERS => self.pmu.lock().unwrap().lvtpc(),
            FIRST_EXTENDED_LVT => self.pmu.lock().unwrap().extended_lvt(0),
            version if version == APIC_PAGE + 0x30 => 0x0005_0014,
            _ => 0,
        }
    }

    unsafe fn write_mmio(&self, register: NonNull<u32>, value: u32) {
        match register.addr().get() {
            LVT_COUNTERS => self.pmu.lock().unwrap().set_lvtpc(value),
            FIRST_EXTENDED_LVT => self.pmu.lock().unwrap().set_extended_lvt(0, value),
            _ => {}
        }
    }

    unsafe fn read_port(&self, port: u16) -> u8 {
        panic!("a request made the driver read port {port:#x}")
    }

    unsafe fn write_port(&self, port: u16, _: u8) {
        panic!("a request made the driver write port {port:#x}")
    }

    unsafe fn disable_interrupts(&self) -> bool {
        false
    }

    unsafe fn enable_interrupts(&self) {}
}

/// The memory that the kernel lent, outside which PEBS may not be made to write.
struct Lent(Range<u64>);

impl Lent {
    fn place(&self, address: u64, size: usize) -> *mut u8 {
        assert!(self.0.start <= address && address + size as u64 <= self.0.end);
        std::ptr::with_exposed_provenance_mut(address as usize)
    }
}

impl barepmc_vpmu::Memory for Lent {
    fn read(&mut self, address: u64) -> Option<u64> {
        // SAFETY: the bytes lie in the lent memory, where the driver has written its debug store.
        Some(unsafe { self.place(address, 8).cast::<u64>().read_unaligned() })
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Option<()> {
        // SAFETY: as above, and the driver is not running.
        unsafe { (self.place(address, bytes.len())).copy_from(bytes.as_ptr(), bytes.len()) };
        Some(())
    }
}

struct OneCpu;

// SAFETY: the defaults do nothing.
unsafe impl Kernel for OneCpu {}

#[derive(Default)]
struct Host {
    unsent: VecDeque<u8>,
    capture: Capture,
    streams: Vec<u32>,
    replies: Vec<(u32, u32)>,
}

impl Line for Host {
    fn send(&mut self, bytes: &[u8]) -> usize {
        let taken = bytes.len().min(64);
        self.capture.push(&bytes[..taken], |item| {
            let Item::Frame(frame) = item else {
                panic!("the kernel sent {item:?}")
            };
            self.streams.push(frame.header.stream);
            for record in frame.records {
                if let Record::Reply { host, request, .. } = record {
                    self.replies.push((*host, *request));
                }
            }
        });
        taken
    }

    fn receive(&mut self) -> Option<u8> {
        self.unsent.pop_front()
    }
}

impl Host {
    fn ask(&mut self, request: &Request, header: Header, armor: Armor) {
        let mut line = [0; frame::MAX_ARMORED];
        let length = frame::seal_request(request, header, armor, &mut line);
        self.unsent.extend(&line[..length]);
    }
}

pub fn check(mut input: &[u8]) {
    let model = &MODELS[usize::from(byte(&mut input)) % MODELS.len()];
    let machine = Machine {
        pmu: Mutex::new(Pmu::new(model)),
        ticks: Mutex::new(1 << 30),
    };
    let setup = Setup::new()
        .detail()
        .tasks(4)
        .local_apic(APIC_PAGE)
        .tick_rate(1000)
        .tsc_hz(1_000_000_000);
    let mut memory = vec![MaybeUninit::uninit(); setup.minimum_bytes()];
    let start = memory.as_ptr().addr() as u64;
    let mut lent = Lent(start..start + memory.len() as u64);
    // Declared after `memory`, and so dropped before it.
    let profiler = Profiler::with_hardware(OneCpu, &machine);
    // SAFETY: the hardware is a model, and only `profiler` uses the memory, which outlives it.
    unsafe { profiler.init(&mut *std::ptr::from_mut(memory.as_mut_slice()), setup) }.unwrap();
    profiler.add_cpu().unwrap().scheme.unwrap();
    profiler.task_switched(profiler.task_spawned(1, "init", Task::NONE));

    let mut host = Host::default();
    let settle = |host: &mut Host| {
        let settled = (0..10_000)
            .any(|_| !profiler.pump(host) && host.unsent.is_empty() && !profiler.pump(host));
        assert!(settled, "the pump never comes to rest");
    };
    let (input, mut header, mut drafted) = (
        &mut input,
        Header {
            stream: 1,
            ..Header::default()
        },
        0_u8,
    );
    for _ in 0..200 {
        if input.is_empty() {
            break;
        }
        let step = byte(input);
        let armor = if step & 0x10 != 0 {
            Armor::Text
        } else {
            Armor::Binary
        };
        // Without this it is a repeat of the last request's number.
        header.sequence += u32::from(step & 0x20 == 0);
        match step & 7 {
            0 => host.unsent.extend(bytes(input)),
            1 => host
                .unsent
                .extend(sealed(frame::FIRST_VERSION, bytes(input), header, armor)),
            2 => {
                if let Ok((request, rest)) = postcard::take_from_bytes(input) {
                    host.ask(&request, header, armor);
                    *input = rest;
                }
            }
            3 | 4 => {
                host.ask(&Request::Event(event(input)), header, armor);
                drafted += 1;
            }
            5 => {
                let events = std::mem::take(&mut drafted);
                let start = Start {
                    events,
                    descendants: true,
                    log_switches: step & 8 != 0,
                    read_every_ms: byte(input).into(),
                };
                host.ask(&Request::Start(start), header, armor);
            }
            6 if step & 8 != 0 => {
                // Loads that miss, one at a time, as PEBS and IBS need them.
                for number in 0..u64::from(byte(input)) << 3 {
                    let mut load = Operation::new(0x1000, 0x1004);
                    load.load = Some(DataAccess::new(number << 6, Level::Memory));
                    let mut pmu = machine.pmu.lock().unwrap();
                    pmu.retire(&load, Ring::Kernel, &mut lent).unwrap();
                    let interrupt = pmu.take_interrupt();
                    drop(pmu);
                    if interrupt.is_some() {
                        let _ = profiler.handle_nmi(&REGISTERS);
                    }
                }
            }
            _ => {
                let events = u64::from(byte(input)) << 10;
                *machine.ticks.lock().unwrap() += events << 4;
                machine
                    .pmu
                    .lock()
                    .unwrap()
                    .count(Event::Instructions, Ring::Kernel, events);
                if machine.pmu.lock().unwrap().take_interrupt().is_some() {
                    let _ = profiler.handle_nmi(&REGISTERS);
                }
                profiler.timer_tick(&REGISTERS);
            }
        }
        if step & 0x40 == 0 {
            settle(&mut host);
        }
    }

    settle(&mut host);
    for (sequence, request) in [(1, Request::Stop), (2, Request::Describe)] {
        host.ask(
            &request,
            Header {
                stream: 2,
                sequence,
                ticks: 0,
            },
            Armor::Binary,
        );
        settle(&mut host);
        assert!(
            host.replies.contains(&(2, sequence)),
            "no reply to {request:?}"
        );
    }
    assert!(!profiler.is_measuring());
    host.streams.dedup();
    for &stream in &host.streams {
        let recording = host.capture.stream(stream).unwrap();
        let loss = recording.loss(None, None);
        assert_eq!(recording.measurement().is_some(), recording.ended());
        assert_eq!(
            (recording.damaged_frames(), loss.total()),
            (0, loss.ring_full + loss.no_interrupt),
            "{loss:?}"
        );
    }
}

/// An event that is likelier to be accepted than one of random bytes.
fn event(input: &mut &[u8]) -> EventConfig {
    let flags = byte(input);
    let code = match flags & 3 {
        0 => Code::Time,
        1 => Code::Raw,
        _ => Code::Portable(byte(input)),
    };
    let select = bytes(input)
        .iter()
        .rev()
        .fold(0, |select, &byte| select << 8 | u64::from(byte));
    EventConfig {
        select,
        mode: match flags & (4 | 16) {
            0 => Mode::Sample,
            4 => Mode::Count,
            16 => Mode::SampleAtRandom,
            _ => Mode::SampleInDetail(Detail {
                bits: byte(input) & 0x1F,
            }),
        },
        per_task: flags & 8 != 0,
        adaptive: flags & 16 != 0,
        kernel: flags & 32 == 0,
        period: u32::from(byte(input)) << (8 * (flags >> 6)),
        depth: byte(input),
        ..EventConfig::new(code)
    }
}
