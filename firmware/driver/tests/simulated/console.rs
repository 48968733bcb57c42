//! A line that is also the kernel's console.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
};

use wire::{Start, armor::Armor};

use crate::support::*;

const ARMORS: [Armor; 2] = [Armor::Binary, Armor::Text];
/// A byte's time at 115200 baud, at the 2 GHz that the console assumes.
const BYTE_TICKS: u64 = 173_611;
const FIFO_BYTES: u64 = 16;

/// A 16550 and a clock. Writing to a full FIFO fails the test.
#[derive(Default)]
struct Uart {
    now: Cell<u64>,
    empty_at: Cell<u64>,
    sent: RefCell<Vec<u8>>,
    arrived: RefCell<VecDeque<u8>>,
    /// An NMI prints before the byte with this index is written.
    nmi: Cell<Option<(usize, &'static Console)>>,
}

type Console = SharedConsole<&'static Uart, &'static Uart>;
const FROM_NMI: &[u8] = b"a watchdog has bitten, and says so at some length\n";

impl Line for &Uart {
    fn send(&mut self, bytes: &[u8]) -> usize {
        let burst = if self.is_idle() { 15 } else { 0 }.min(bytes.len());
        for &byte in &bytes[..burst] {
            let index = self.sent.borrow().len();
            if let Some((_, console)) = self.nmi.get().filter(|nmi| nmi.0 == index) {
                self.nmi.set(None);
                console.print(FROM_NMI);
            }
            let now = self.now.get();
            self.empty_at.set(self.empty_at.get().max(now) + BYTE_TICKS);
            assert!(self.empty_at.get() - now <= FIFO_BYTES * BYTE_TICKS);
            self.sent.borrow_mut().push(byte);
        }
        burst
    }

    fn receive(&mut self) -> Option<u8> {
        self.arrived.borrow_mut().pop_front()
    }

    fn is_idle(&mut self) -> bool {
        self.ticks() >= self.empty_at.get()
    }
}

// SAFETY: the console uses only these methods, and this machine has no maskable interrupts.
unsafe impl Hardware for &Uart {
    fn ticks(&self) -> u64 {
        self.now.update(|now| now + BYTE_TICKS);
        self.now.get()
    }

    unsafe fn disable_interrupts(&self) -> bool {
        false
    }
}

fn console_with(choose: fn(Console) -> Console) -> (&'static Uart, &'static Console) {
    let uart: &Uart = Box::leak(Box::default());
    // SAFETY: the hardware is simulated.
    let console = choose(unsafe { SharedConsole::with_hardware(uart, uart) });
    (uart, Box::leak(Box::new(console)))
}

fn console() -> (&'static Uart, &'static Console) {
    console_with(|console| console)
}

fn replies(uart: &Uart) -> usize {
    let records = records(&uart.sent.borrow());
    let is_reply = |it: &&(_, Record)| matches!(it.1, Record::Reply { result: Ok(()), .. });
    records.iter().filter(is_reply).count()
}

fn start(host: &mut Host) -> Vec<u8> {
    let start = Start {
        events: 1,
        ..Start::default()
    };
    let requests = [Request::Event(sampled(1000)), Request::Start(start)];
    Vec::from_iter(requests.iter().flat_map(|request| host.frame(request)))
}

/// Sends a frame as the pump does, and calls `between` after each try.
fn send_frame(mut console: &Console, mut frame: &[u8], mut between: impl FnMut()) {
    while !frame.is_empty() {
        frame = &frame[console.send(frame)..];
        between();
    }
}

#[test]
fn keys_come_back_whole_and_requests_are_answered() {
    let typed = [
        "ls -l: a; b\r\n",
        "größe ✓",
        "me@pm",
        "@@pmc",
        "\n\x03\x1B[A\0\x1F",
        "@",
    ];
    for armor in ARMORS {
        let (machine, (uart, mut console)) = (Machine::boot(Part::emulated("core2"), 1), console());
        let (mut host, mut keys) = (Host::new(&machine), Vec::new());
        host.armor = armor;
        for text in typed {
            for byte in text.bytes().chain(host.frame(&Request::Describe)) {
                keys.extend(console.filter_input(byte));
            }
            machine.profiler.finish(&mut console).unwrap();
        }
        assert_eq!(str::from_utf8(&keys).unwrap(), typed.concat());
        assert_eq!(replies(uart), typed.len());
    }
}

#[test]
fn a_request_that_is_cut_gives_no_keys_and_takes_none() {
    let machine = Machine::boot(Part::emulated("core2"), 1);
    let (request, (_, console)) = (Host::new(&machine).frame(&Request::Stop), console());
    // The first lost its opening during the boot, and the second its end.
    let bytes = [&request[5..], b"a", &request[..9], "bé".as_bytes()].concat();
    let keys = bytes.iter().flat_map(|&byte| console.filter_input(byte));
    assert_eq!(Vec::from_iter(keys), "abé".as_bytes());
}

#[test]
fn only_the_wait_for_a_host_reads_the_device() {
    let (machine, (uart, mut console)) = (Machine::boot(Part::emulated("core2"), 1), console());
    (uart.arrived.borrow_mut()).extend(start(&mut Host::new(&machine)));
    machine.profiler.wait_for_host(&mut console, 1000).unwrap();
    uart.arrived.borrow_mut().extend(b"key");
    machine.run(60_000);
    machine.profiler.finish(&mut console).unwrap();
    assert_eq!(Capture::all(&uart.sent.borrow())[0].lossless(0), 60);
    assert_eq!(*uart.arrived.borrow(), b"key");
}

/// One step of a wait for a host. Gives what the pump would act on.
fn wait_once(mut console: &Console) -> Vec<u8> {
    console.fetch_input();
    Vec::from_iter(std::iter::from_fn(|| console.receive()))
}

#[test]
fn a_wait_keeps_requests_whole_while_another_cpu_reads_the_device() {
    let machine = Machine::boot(Part::emulated("core2"), 1);
    let (mut host, (uart, console)) = (Host::new(&machine), console());
    // A host may be silent for five seconds. Either CPU may then be the first to find its request.
    for (silent_ms, is_wait_first) in [(0, true), (200, false), (5000, false), (800, true)] {
        uart.now.update(|now| now + silent_ms * 2_000_000);
        let (request, mut taken) = (host.frame(&Request::Describe), Vec::new());
        uart.arrived.borrow_mut().extend(&request);
        if is_wait_first {
            taken.extend(wait_once(console));
        }
        // The other CPU is held up between reading each byte and handing it over.
        while let Some(byte) = { uart }.receive() {
            taken.extend(wait_once(console));
            assert_eq!(console.filter_input(byte).count(), 0);
        }
        taken.extend(wait_once(console));
        assert_eq!(taken, request, "after {silent_ms} ms");
    }
}

#[test]
fn a_wait_reads_the_device_although_the_kernel_did_in_the_last() {
    let (machine, (uart, mut console)) = (Machine::boot(Part::emulated("core2"), 1), console());
    wait_once(console);
    assert_eq!(console.filter_input(b'\n').count(), 1);
    machine.profiler.pump(&mut console);
    (uart.arrived.borrow_mut()).extend(start(&mut Host::new(&machine)));
    machine.profiler.wait_for_host(&mut console, 1000).unwrap();
}

#[test]
fn without_input_the_pump_reads_the_device() {
    let machine = Machine::boot(Part::emulated("core2"), 1);
    let (uart, mut console) = console_with(Console::without_input);
    (uart.arrived.borrow_mut()).extend(start(&mut Host::new(&machine)));
    machine.profiler.pump(&mut console);
    assert!(machine.profiler.is_measuring());
}

#[test]
fn a_print_at_any_point_of_a_frame_comes_after_it() {
    let (frame, text) = ([b'F'; 200], "→ printed\n".repeat(5));
    for point in 0.. {
        let ((uart, console), mut tries) = (console(), 0);
        uart.now.set(1 << 40);
        send_frame(console, &frame, || {
            if tries == point {
                console.print(text.as_bytes());
            }
            tries += 1;
        });
        if tries <= point {
            return assert!(point > 20);
        }
        send_frame(console, &frame, || {});
        let expected = [&frame, text.as_bytes(), &frame].concat();
        assert_eq!(*uart.sent.borrow(), expected, "at try {point}");
    }
}

#[test]
fn an_nmi_that_prints_within_a_burst_loses_no_byte() {
    let frame = Vec::from_iter(0x80..0xC0);
    for index in 0..frame.len() {
        let (uart, console) = console();
        uart.nmi.set(Some((index, console)));
        send_frame(console, &frame, || {});
        let expected = [&frame[..index], FROM_NMI, &frame[index..]].concat();
        assert_eq!(*uart.sent.borrow(), expected);
    }
}

#[test]
fn frames_and_text_each_get_their_share_of_a_full_line() {
    let (uart, console) = console();
    for _ in 0..20 {
        send_frame(console, &[b'F'; 230], || console.print(b"."));
    }
    let sent = uart.sent.borrow();
    let runs = Vec::from_iter(sent.chunk_by(|a, b| a == b));
    assert!(runs.iter().all(|run| run[0] == b'.' || run.len() == 230));
    assert!(runs.iter().all(|run| run.len() <= 230));
    assert!(sent.len() > 20 * (230 + 30), "text hardly got a turn");
}

#[test]
fn a_print_gives_up_on_a_stalled_line() {
    let (uart, console) = console();
    uart.empty_at.set(u64::MAX);
    console.print(b"unheard");
    assert_eq!(uart.now.get() / 2_000_000_000, 10);
}
