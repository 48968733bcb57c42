//! The self-test. It goes into an archive member of its own, so it shares no static with the rest.

use core::{
    arch::naked_asm,
    ffi::c_void,
    ptr,
    sync::atomic::{AtomicPtr, Ordering::Relaxed},
};

use barepmc::{Nmi, SelfTest, events::tables};

use crate::{
    abi,
    error::{Failure, barepmc_error, barepmc_status, report},
    line::{AnyLine, NO_LINE},
    setup::barepmc_setup,
};

/// For `barepmc_self_test_options.flags`: also tries every event, without being asked to.
pub const BAREPMC_SWEEP: u32 = 0x100_0000;
/// For `barepmc_self_test_options.flags`: never returns, and tests again whenever `barepmc check` or
/// someone at a terminal asks. Without it, read the one report with `barepmc check --listen`.
pub const BAREPMC_SERVE: u32 = 0x200_0000;

/// What the self-test needs beyond a `barepmc_setup`.
#[repr(C)]
pub struct barepmc_self_test_options {
    /// Calls `job(context)` in ring 0 on the CPU with this index, and waits for it. A setup with
    /// several `cpus` needs it.
    pub run_on_cpu: Option<
        unsafe extern "C" fn(
            cpu: usize,
            job: unsafe extern "C" fn(context: *mut c_void),
            context: *mut c_void,
        ),
    >,
    /// Retires this many instructions in ring 3 on the calling CPU, and far fewer in ring 0. Without
    /// it, that ring is not tested.
    pub in_ring_3: Option<unsafe extern "C" fn(instructions: usize)>,
    /// Any of the flags for the self-test.
    pub flags: usize,
}

/// The options of the test that is running.
static OPTIONS: AtomicPtr<barepmc_self_test_options> = AtomicPtr::new(ptr::null_mut());

fn options<'a>() -> &'a barepmc_self_test_options {
    // SAFETY: only a test calls this, and `run` keeps the options until that ends.
    unsafe { &*OPTIONS.load(Relaxed) }
}

fn run_on_cpu(cpu: usize, mut job: &mut (dyn FnMut() + Send)) {
    unsafe extern "C" fn run_job(job: *mut c_void) {
        // SAFETY: the kernel passes on the context below, while that function waits.
        unsafe { (*job.cast::<&mut (dyn FnMut() + Send)>())() }
    }
    match options().run_on_cpu {
        // SAFETY: the header's contract.
        Some(run_on_cpu) => unsafe { run_on_cpu(cpu, run_job, (&raw mut job).cast()) },
        None => job(),
    }
}

fn in_ring_3(instructions: usize) {
    if let Some(work) = options().in_ring_3 {
        // SAFETY: the header's contract.
        unsafe { work(instructions) }
    }
}

/// Call `barepmc_self_test`, which passes the sizes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn barepmc_self_test_sized(
    setup: *const barepmc_setup,
    setup_size: usize,
    options: *const barepmc_self_test_options,
    options_size: usize,
    error: *mut barepmc_error,
) -> barepmc_status {
    // SAFETY: the header's contract, and zero suits every field.
    unsafe {
        let tested = abi::read_sized(setup, setup_size)
            .and_then(|setup| run(&setup, abi::read_sized(options, options_size)?));
        report(tested, error)
    }
}

unsafe fn run(setup: &barepmc_setup, mut given: barepmc_self_test_options) -> Result<(), Failure> {
    let flags = given.flags.try_into().unwrap_or(u32::MAX);
    abi::check_flags(flags, BAREPMC_SWEEP | BAREPMC_SERVE)?;
    setup.check_flags()?;
    if setup.cpus > 1 && given.run_on_cpu.is_none() {
        return Err(Failure::Argument(
            "there are several CPUs; set `run_on_cpu` to a function that reaches them",
        ));
    }
    // SAFETY: the header's contract covers the line, the ring, the APIC and `run_on_cpu`.
    let (mut line, mut test) = unsafe {
        let test = SelfTest::new().cpus(setup.cpus.max(1), run_on_cpu);
        let test = match setup.local_apic {
            0 => test,
            page => test.local_apic(page),
        };
        (AnyLine::open(setup)?.ok_or(NO_LINE)?, test)
    };
    test = test.events(tables::events_of);
    if given.in_ring_3.is_some() {
        test = test.in_ring_3(in_ring_3);
    }
    if setup.tsc_hz != 0 {
        test = test.tsc_hz(setup.tsc_hz);
    }
    if flags & BAREPMC_SWEEP != 0 {
        test = test.sweep();
    }
    OPTIONS.store(&raw mut given, Relaxed);
    if flags & BAREPMC_SERVE != 0 {
        test.serve(&mut line);
    }
    match test.run(&mut line) {
        0 => Ok(()),
        failed => Err(Failure::SelfTest { failed }),
    }
}

/// Says whether an NMI came from the counter under test, for a kernel with its own entry code. Call
/// it before anything else.
#[unsafe(no_mangle)]
pub extern "C" fn barepmc_self_test_handle_nmi() -> bool {
    SelfTest::handle_nmi() == Nmi::Mine
}

barepmc::nmi_entry!(entry, |_| _ = SelfTest::handle_nmi());

/// As `barepmc_nmi_entry`, for the time of the self-test.
#[unsafe(no_mangle)]
#[unsafe(naked)]
pub unsafe extern "C" fn barepmc_self_test_nmi_entry() {
    naked_asm!("jmp {}", sym entry)
}
