//! The line to the host, and the calls that use it.

use barepmc::{Debugcon, Error, Line, Uart16550};

use crate::{
    error::{Failure, barepmc_error, barepmc_status, report},
    kernel::{profiler, settings},
    setup::{BAREPMC_TRANSMIT_ONLY, barepmc_setup},
};

/// The first serial port.
#[allow(dead_code, reason = "only C uses it")]
pub const BAREPMC_COM1: u32 = 0x3F8;
/// The second serial port.
#[allow(dead_code, reason = "only C uses it")]
pub const BAREPMC_COM2: u32 = 0x2F8;
/// The transmit-only debug console of QEMU and Bochs.
pub const BAREPMC_DEBUGCON: u32 = 0xE9;
/// For `barepmc_wait_for_host`.
#[allow(dead_code, reason = "only C uses it")]
pub const BAREPMC_FOREVER: u32 = 0xFFFF_FFFF;

#[derive(Clone, Copy)]
enum Device {
    Uart(Uart16550),
    Debugcon(Debugcon),
    Own {
        send: unsafe extern "C" fn(*const u8, usize) -> usize,
        receive: Option<unsafe extern "C" fn() -> i32>,
        is_idle: Option<unsafe extern "C" fn() -> bool>,
    },
}

#[derive(Clone, Copy)]
pub struct AnyLine {
    device: Device,
    receives: bool,
}

impl AnyLine {
    /// # Safety
    ///
    /// The setup keeps the header's contract.
    pub unsafe fn open(setup: &barepmc_setup) -> Result<Option<Self>, Failure> {
        let device = match (setup.send, setup.port) {
            (None, 0) => return Ok(None),
            (Some(send), 0) => Device::Own {
                send,
                receive: setup.receive,
                is_idle: setup.is_idle,
            },
            (Some(_), _) => return Err(Failure::Argument("set either `port` or `send`, not both")),
            (None, BAREPMC_DEBUGCON) => {
                // SAFETY: the caller's promise.
                Device::Debugcon(unsafe { Debugcon::detect() }.ok_or(Failure::NoLine(
                    "there is no debug console; run `barepmc --port debugcon`, or QEMU with -debugcon",
                ))?)
            }
            (None, 0xFFF9..) => {
                return Err(Failure::Argument(
                    "`port` is no I/O port; for a memory-mapped UART, set `send`",
                ));
            }
            // SAFETY: the caller's promise.
            (None, port) if setup.baud == 0 => Device::Uart(unsafe { Uart16550::at(port as u16) }),
            (None, port) => Device::Uart(
                // SAFETY: the caller's promise.
                unsafe { Uart16550::init(port as u16, setup.baud) }.ok_or(Failure::NoLine(
                    "there is no 16550 at `port`, or `baud` does not divide 115200",
                ))?,
            ),
        };
        let receives = setup.flags & BAREPMC_TRANSMIT_ONLY == 0;
        Ok(Some(Self { device, receives }))
    }
}

impl Line for AnyLine {
    fn send(&mut self, bytes: &[u8]) -> usize {
        match &mut self.device {
            Device::Uart(uart) => uart.send(bytes),
            Device::Debugcon(console) => console.send(bytes),
            Device::Own { send, .. } => {
                // SAFETY: the header's contract.
                unsafe { send(bytes.as_ptr(), bytes.len()) }.min(bytes.len())
            }
        }
    }

    fn receive(&mut self) -> Option<u8> {
        match &mut self.device {
            Device::Uart(uart) if self.receives => uart.receive(),
            Device::Own { receive, .. } if self.receives => {
                // SAFETY: the header's contract.
                unsafe { (*receive)?() }.try_into().ok()
            }
            _ => None,
        }
    }

    fn is_idle(&mut self) -> bool {
        match &mut self.device {
            Device::Uart(uart) => uart.is_idle(),
            Device::Debugcon(_) => true,
            // SAFETY: the header's contract.
            Device::Own { is_idle, .. } => is_idle.is_none_or(|is_idle| unsafe { is_idle() }),
        }
    }
}

fn with_line(work: impl FnOnce(&mut AnyLine) -> Result<(), Error>) -> Result<(), Failure> {
    let line = settings().ok_or(Error::NotInitialised)?.line;
    let mut line = line.ok_or(Failure::NoLine("there is no line; set `port` or `send`"))?;
    Ok(work(&mut line)?)
}

/// Takes the host's requests and sends what the line has room for, without waiting. Returns whether
/// there is more to send now. Call it about once a millisecond, from any CPU, but not in an NMI.
#[unsafe(no_mangle)]
pub extern "C" fn barepmc_pump() -> bool {
    let line = settings().and_then(|settings| settings.line);
    line.is_some_and(|mut line| profiler().pump(&mut line))
}

/// Pumps until a host starts a measurement, and returns as soon as that runs on every CPU.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn barepmc_wait_for_host(
    milliseconds: u32,
    error: *mut barepmc_error,
) -> barepmc_status {
    let result = with_line(|line| profiler().wait_for_host(line, milliseconds));
    // SAFETY: the header's contract.
    unsafe { report(result, error) }
}

/// Stops any measurement and sends all of it. It gives up if the line takes nothing for ten seconds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn barepmc_finish(error: *mut barepmc_error) -> barepmc_status {
    // SAFETY: the header's contract.
    unsafe { report(with_line(|line| profiler().finish(line)), error) }
}

/// As `barepmc_finish`, for a kernel that is dying: it breaks the driver's locks, and tells the host.
/// The code that failed must never run again, and no other CPU may be waiting for the line.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn barepmc_finish_after_panic() {
    // SAFETY: the caller's promise. A dying kernel could do nothing about a failure.
    let _ = with_line(|line| unsafe { profiler().finish_after_panic(line) });
}
