//! A line that the driver shares with the kernel's console, in both directions.
//!
//! It lies between the pump and the device, and knows nothing of the profiler. A kernel that does not
//! use it links none of it.

mod input;
mod output;
mod reader;

use core::{
    fmt,
    hint::spin_loop,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use self::{input::Input, output::Output, reader::Reader};
use crate::hw::{Clock, Hardware, InterruptsOff, Line, Native};

/// The output is locked only for a moment, unless an NMI or a fault has interrupted the holder.
const LOCK_TIMEOUT_MS: u32 = 100;
/// How long the line may take nothing before a print gives up.
const LINE_TIMEOUT_MS: u32 = 10_000;

/// A line that is also the kernel's console. Pump a reference to it, as in `pump(&mut &CONSOLE)`.
///
/// The kernel goes on reading the device, and gives each byte to [`SharedConsole::filter_input`]. It
/// prints with [`SharedConsole::print`], or with `write!(&CONSOLE, ..)`.
pub struct SharedConsole<L, H = Native> {
    line: L,
    hardware: H,
    kernel_reads: bool,
    input: spin::Mutex<Input>,
    output: spin::Mutex<Output>,
    /// Whether the last print could not lock `output`. The next then does not wait for it again.
    is_stuck: AtomicBool,
    /// Whether the kernel has read a byte and waits to lock `input`. No later byte may get there first.
    is_handing: AtomicBool,
    /// Whether the kernel is waiting for a host, and whether the pump's present step has shown that.
    is_waiting: AtomicBool,
    has_fetched: AtomicBool,
}

impl<L: Line + Copy> SharedConsole<L> {
    /// Shares `line`. Each use takes a copy of it, so its state must be in the device or in a `static`.
    ///
    /// # Safety
    ///
    /// The result is used only in ring 0.
    pub const unsafe fn new(line: L) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::with_hardware(line, Native) }
    }
}

impl<L: Line + Copy, H: Hardware> SharedConsole<L, H> {
    /// As [`SharedConsole::new`], through other [`Hardware`].
    ///
    /// # Safety
    ///
    /// The result is used only in ring 0.
    pub const unsafe fn with_hardware(line: L, hardware: H) -> Self {
        Self {
            line,
            hardware,
            kernel_reads: true,
            input: spin::Mutex::new(Input::new()),
            output: spin::Mutex::new(Output::new()),
            is_stuck: AtomicBool::new(false),
            is_handing: AtomicBool::new(false),
            is_waiting: AtomicBool::new(false),
            has_fetched: AtomicBool::new(false),
        }
    }

    /// For a kernel that only prints. The pump then reads the device itself, and discards any keys.
    #[must_use]
    pub const fn without_input(mut self) -> Self {
        self.kernel_reads = false;
        self
    }

    /// Takes a byte that the kernel has read from the device, and gives back those that are not the
    /// driver's: usually that byte, or none. The next pump acts on the others. Do not call it in an NMI.
    ///
    /// A request may open with `@pmc:`, so a typed `@` comes back only with the key that differs from
    /// that. Ctrl-^ opens a request too, and never comes back.
    pub fn filter_input(&self, byte: u8) -> impl Iterator<Item = u8> + use<L, H> {
        self.is_handing.store(true, Relaxed);
        let _off = self.interrupts_off();
        let mut input = self.input.lock();
        self.is_handing.store(false, Relaxed);
        input.reader = match self.is_waiting.load(Relaxed) {
            true => Reader::Kernel(self.hardware.ticks()),
            false => Reader::Unknown,
        };
        input.sort(byte)
    }

    /// Sends `text` unchanged between frames, and waits until the device has taken it. That includes
    /// the rest of a frame that is on its way. Any CPU may call it in any context, even in an NMI.
    /// There it may interrupt the line's own `send`, which a UART bears and a virtio console does not.
    /// It gives up if the device takes nothing for ten seconds.
    pub fn print(&self, mut text: &[u8]) {
        let has_passed =
            |limit, since| Clock::new(0).has_passed(limit, since, self.hardware.ticks());
        let mut moved_at = self.hardware.ticks();
        let mut locked_at = moved_at;
        while !text.is_empty() && !has_passed(LINE_TIMEOUT_MS, moved_at) {
            let step =
                |output: &mut Output, now| (output.print(text, &mut { self.line }, now), now);
            let taken;
            (taken, locked_at) = match self.try_output(step) {
                Some(result) => result,
                None if self.is_stuck.load(Relaxed) || has_passed(LOCK_TIMEOUT_MS, locked_at) => {
                    (self.print_past_lock(text), locked_at)
                }
                None => (0, locked_at),
            };
            match taken {
                0 => spin_loop(),
                _ => (text, moved_at) = (text.get(taken..).unwrap_or(&[]), self.hardware.ticks()),
            }
        }
    }

    /// Sends one byte, perhaps within a frame, from which the host takes it out again. It waits for
    /// the byte to leave, since the lock's holder may go on to fill a FIFO that it had found empty.
    #[cold]
    fn print_past_lock(&self, text: &[u8]) -> usize {
        self.is_stuck.store(true, Relaxed);
        let (mut line, start) = (self.line, self.hardware.ticks());
        let taken = line.send(text.get(..1).unwrap_or(text));
        while !line.is_idle()
            && !Clock::new(0).has_passed(LOCK_TIMEOUT_MS, start, self.hardware.ticks())
        {
            spin_loop();
        }
        taken
    }

    /// Gives `work` the output and the clock, unless the output is locked.
    fn try_output<R>(&self, work: impl FnOnce(&mut Output, u64) -> R) -> Option<R> {
        let _off = self.interrupts_off();
        let mut output = self.output.try_lock()?;
        self.is_stuck.store(false, Relaxed);
        Some(work(&mut output, self.hardware.ticks()))
    }

    fn interrupts_off(&self) -> InterruptsOff<'_, H> {
        // SAFETY: the constructors' callers vouch for the ring.
        unsafe { InterruptsOff::new(&self.hardware) }
    }
}

impl<L: Line + Copy, H: Hardware> Line for &SharedConsole<L, H> {
    fn send(&mut self, bytes: &[u8]) -> usize {
        let offer = |output: &mut Output, now| output.offer(bytes, &mut { self.line }, now);
        self.try_output(offer).unwrap_or(0)
    }

    fn receive(&mut self) -> Option<u8> {
        if !self.kernel_reads {
            return { self.line }.receive();
        }
        let _off = self.interrupts_off();
        let mut input = self.input.try_lock()?;
        let byte = input.requests.pop_front();
        // Only a wait fetches before it takes the requests. What the kernel does outside of one says
        // nothing of the next, for which it may turn interrupts off.
        if byte.is_none() && !self.has_fetched.swap(false, Relaxed) {
            self.is_waiting.store(false, Relaxed);
            if let Reader::Kernel(_) = input.reader {
                input.reader = Reader::Unknown;
            }
        }
        byte
    }

    /// Keys that are typed meanwhile are discarded.
    fn fetch_input(&mut self) {
        let _off = self.interrupts_off();
        self.has_fetched.store(true, Relaxed);
        self.is_waiting.store(true, Relaxed);
        let Some(mut input) = self.input.try_lock().filter(|_| self.kernel_reads) else {
            return;
        };
        let (mut line, now) = (self.line, self.hardware.ticks());
        for _ in input.requests.len()..input.requests.capacity() {
            if self.is_handing.load(Relaxed) {
                break;
            }
            let Some(byte) = input.reader.read(now, || line.receive()) else {
                break;
            };
            let _ = input.sort(byte);
        }
    }

    fn is_idle(&mut self) -> bool {
        { self.line }.is_idle()
    }
}

impl<L: Line + Copy, H: Hardware> fmt::Write for &SharedConsole<L, H> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.print(text.as_bytes());
        Ok(())
    }
}
