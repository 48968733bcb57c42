//! Several CPUs on one thread, with local APICs and one clock.
//!
//! Every hardware access is a point at which an NMI can arrive. An NMI for another CPU runs at once,
//! nested in the sender's access, unless that CPU is holding NMIs off.

use std::{
    cell::{Cell, RefCell, RefMut},
    ops::Range,
    ptr::NonNull,
    rc::{Rc, Weak},
    sync::{Mutex, MutexGuard, PoisonError},
};

use barepmc_vpmu::Ring;

use super::*;

/// The clock runs at 1 GHz, and an instruction takes one tick.
pub const MILLISECOND: u64 = 1_000_000;
pub const APIC_PAGE: usize = 0xFEE0_0000;
pub const SETUP: Setup = Setup::new()
    .local_apic(APIC_PAGE)
    .tsc_hz(1000 * MILLISECOND);
/// Kernel code with interrupts on, and no stack.
pub const IN_KERNEL: Registers = Registers {
    frame_pointer: 0,
    instruction_pointer: 0x10_0000,
    code_segment: 8,
    flags: 0x202,
    stack_pointer: 0,
};

pub struct Core {
    pub part: Part,
    pub registers: Registers,
    pub x2apic: bool,
    /// How far its time-stamp counter is ahead of the machine's clock.
    pub skew: u64,
    /// While set, an NMI stays latched.
    pub holds_nmis: bool,
    pub latched: bool,
    /// Whether writes to LVTPC are dropped after the first NMI.
    pub ignores_rearming: bool,
    pub nmis: u64,
    pub handed_back: u64,
    /// Every write to an MSR or an APIC register, by its x2APIC address, once this is `Some`.
    pub writes: Option<Vec<(u32, u64)>>,
    pub command_high: u32,
    /// Whether the xAPIC shows an interrupt that has yet to leave.
    pub send_pending: bool,
    pub interrupts_on: bool,
}

/// What the kernel vouches for.
#[derive(Default)]
pub struct Stacks {
    pub bounded: Vec<(Range<usize>, Privilege)>,
    pub through_reader: Vec<(Range<usize>, Privilege)>,
    pub user_registers: Option<Registers>,
}

type Action = Box<dyn FnOnce(&Machine)>;

pub struct Machine {
    pub profiler: Profiler<Handle, Handle>,
    pub clock: Cell<u64>,
    pub ticks_per_access: Cell<u64>,
    /// The instructions, cycles and branches that pass with each access and each NMI's entry.
    pub driver_cost: Cell<u64>,
    pub accesses: Cell<u64>,
    pub stacks: RefCell<Stacks>,
    /// Whether ring 0 can read its code.
    pub has_code: Cell<bool>,
    cores: Vec<RefCell<Core>>,
    current: Cell<usize>,
    scheduled: RefCell<Option<(u64, Action)>>,
    memory: RefCell<Vec<u8>>,
    pub handle: Handle,
}

/// The machine as the driver sees it.
#[derive(Clone, Debug)]
pub struct Handle(Weak<Machine>);

/// Keeps other tests waiting until this thread ends. While any `Counters` is changing registers the
/// driver holds back its CPU's orders, through a static that all machines would share.
fn take_turn() {
    static TURN: Mutex<()> = Mutex::new(());
    thread_local! {
        static HELD: MutexGuard<'static, ()> = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    }
    HELD.with(|_| ());
}

impl Machine {
    /// A machine whose profiler has not been set up.
    pub fn new(parts: impl IntoIterator<Item = Part>) -> Rc<Self> {
        take_turn();
        let parts: Vec<_> = parts.into_iter().collect();
        let x2apic = parts.len() > 64;
        let core = |part| Core {
            part,
            registers: IN_KERNEL,
            x2apic,
            skew: 0,
            holds_nmis: false,
            latched: false,
            ignores_rearming: false,
            nmis: 0,
            handed_back: 0,
            writes: None,
            command_high: 0,
            send_pending: false,
            interrupts_on: true,
        };
        Rc::new_cyclic(|machine| Self {
            profiler: Profiler::with_hardware(Handle(machine.clone()), Handle(machine.clone())),
            clock: Cell::new(5000 * MILLISECOND),
            ticks_per_access: Cell::new(1),
            driver_cost: Cell::new(0),
            accesses: Cell::new(0),
            stacks: RefCell::default(),
            has_code: Cell::new(false),
            cores: parts.into_iter().map(core).map(RefCell::new).collect(),
            current: Cell::new(0),
            scheduled: RefCell::new(None),
            memory: RefCell::default(),
            handle: Handle(machine.clone()),
        })
    }

    /// A machine with room for eight tasks, whose CPUs have all been added.
    pub fn boot(part: Part, cpus: usize) -> Rc<Self> {
        Self::new(vec![part; cpus]).booted(SETUP.tasks(8), 64 << 10)
    }

    /// Sets the profiler up with `spare` bytes beyond its minimum, and adds every CPU.
    pub fn booted(self: Rc<Self>, setup: Setup, spare: usize) -> Rc<Self> {
        let setup = setup.cpus(self.cores.len());
        self.init(setup, 0, setup.minimum_bytes() + spare).unwrap();
        self.on_each(|_| _ = self.profiler.add_cpu().unwrap());
        self
    }

    /// Lends `bytes`, which start `offset` into an allocation.
    pub fn init(&self, setup: Setup, offset: usize, bytes: usize) -> Result<(), Error> {
        let mut memory = Vec::with_capacity(offset + bytes);
        let lent = &raw mut memory.spare_capacity_mut()[offset..offset + bytes];
        // SAFETY: the hardware is simulated, and the memory is kept for as long as the profiler.
        unsafe {
            lent.cast::<u8>().write_bytes(0xA5, bytes);
            self.profiler.init(&mut *lent, setup)?;
        }
        self.memory.replace(memory);
        Ok(())
    }

    pub fn shared(&self) -> Rc<Self> {
        self.handle.machine()
    }

    pub fn detect(&self) -> PmuInfo {
        // SAFETY: the hardware is simulated.
        unsafe { PmuInfo::detect(&self.handle) }
    }

    pub fn open<const N: usize>(&self, events: [Event; N]) -> Result<Counters<N, Handle>, Error> {
        // SAFETY: the hardware is simulated.
        unsafe { Counters::open_on(self.handle.clone(), events) }
    }

    pub fn open_among(&self, families: &'static [PmuFamily]) -> Result<Counters<1, Handle>, Error> {
        // SAFETY: the hardware is simulated.
        unsafe { Counters::open_among(self.handle.clone(), families, &[Event::INSTRUCTIONS]) }
    }

    pub fn cpu(&self, cpu: usize) -> RefMut<'_, Core> {
        self.cores[cpu].borrow_mut()
    }

    /// The current CPU.
    pub fn core(&self) -> RefMut<'_, Core> {
        self.cpu(self.current.get())
    }

    pub fn msr(&self, msr: u32) -> u64 {
        self.core().part.read(msr)
    }

    pub fn on<R>(&self, cpu: usize, work: impl FnOnce() -> R) -> R {
        let previous = self.current.replace(cpu);
        let result = work();
        self.current.set(previous);
        result
    }

    pub fn on_each(&self, mut work: impl FnMut(usize)) {
        (0..self.cores.len()).for_each(|cpu| self.on(cpu, || work(cpu)));
    }

    pub fn sum(&self, figure: impl Fn(&Core) -> u64) -> u64 {
        self.cores.iter().map(|core| figure(&core.borrow())).sum()
    }

    /// The overflows that the PMUs raised.
    pub fn overflows(&self) -> u64 {
        self.sum(|core| core.part.pmu.as_ref().unwrap().overflows())
    }

    /// The MSR and APIC writes that `work` makes on the current CPU.
    pub fn writes_of(&self, work: impl FnOnce()) -> Vec<(u32, u64)> {
        self.core().writes = Some(Vec::new());
        work();
        self.core().writes.take().unwrap()
    }

    pub fn count(&self, event: usize, scope: Scope) -> u64 {
        let total = self.profiler.read(event, scope).unwrap();
        assert!(!total.estimated);
        total.count
    }

    pub fn idle(&self, ticks: u64) {
        self.clock.set(self.clock.get() + ticks);
    }

    /// Runs instructions of one cycle each.
    pub fn run(&self, instructions: u64) {
        self.signal(&[Signal::Instructions, Signal::Cycles], instructions);
    }

    pub fn run_at(&self, address: usize, instructions: u64) {
        self.core().registers.instruction_pointer = address;
        self.run(instructions);
    }

    /// Lets these events occur together, one a tick, and takes each NMI where it falls.
    pub fn signal(&self, signals: &[Signal], mut times: u64) {
        while times > 0 {
            let (ring, step) = {
                let core = self.core();
                let is_kernel = core.registers.code_segment & 3 == 0;
                let ring = if is_kernel { Ring::Kernel } else { Ring::User };
                let pmu = core.part.pmu.as_ref();
                let until = |&signal| pmu?.until_interrupt(signal, ring);
                (ring, signals.iter().filter_map(until).fold(times, u64::min))
            };
            self.advance_counters(signals, ring, step);
            self.idle(step);
            times -= step;
            self.take_nmis();
        }
    }

    fn advance_counters(&self, signals: &[Signal], ring: Ring, times: u64) {
        let core = &mut *self.core();
        if let Some(pmu) = &mut core.part.pmu {
            signals
                .iter()
                .for_each(|&signal| pmu.count(signal, ring, times));
            core.latched |= pmu.take_interrupt() == Some(0x400);
        }
    }

    fn spend_in_driver(&self) {
        if self.driver_cost.get() != 0 {
            let signals = [Signal::Instructions, Signal::Cycles, Signal::Branches];
            self.advance_counters(&signals, Ring::Kernel, self.driver_cost.get());
        }
    }

    /// Lets just enough instructions pass for an overflow, if a counter is armed and running.
    pub fn overflow_now(&self) {
        let pmu = self.core().part.pmu.clone().unwrap();
        let left = pmu.until_interrupt(Signal::Instructions, Ring::Kernel);
        self.run(left.filter(|&left| left < 1 << 31).unwrap_or(0));
    }

    /// Raises an NMI on the current CPU.
    pub fn nmi(&self) {
        self.core().latched = true;
        self.take_nmis();
    }

    /// Lets a latched NMI in.
    pub fn release_nmis(&self) {
        self.core().holds_nmis = false;
        self.take_nmis();
    }

    fn take_nmis(&self) {
        for _ in 0..20_000 {
            let registers = {
                let mut core = self.core();
                if core.holds_nmis || !core.latched {
                    return;
                }
                (core.latched, core.holds_nmis) = (false, true);
                core.nmis += 1;
                core.registers
            };
            self.spend_in_driver();
            let verdict = self.profiler.handle_nmi(&registers);
            self.spend_in_driver();
            let mut core = self.core();
            core.holds_nmis = false;
            core.handed_back += u64::from(verdict == Nmi::NotMine);
        }
        panic!("the CPU does nothing but take NMIs");
    }

    /// Runs `action` just before the hardware access that is `accesses` from now.
    pub fn schedule(&self, accesses: u64, action: impl FnOnce(&Self) + 'static) {
        let due = self.accesses.get() + accesses;
        self.scheduled.replace(Some((due, Box::new(action))));
    }

    /// Drops the scheduled action, and says whether it had yet to run.
    pub fn cancel(&self) -> bool {
        self.scheduled.take().is_some()
    }

    fn pass_point(&self) {
        let now = self.accesses.replace(self.accesses.get() + 1);
        let due = self.scheduled.borrow_mut().take_if(|(due, _)| *due == now);
        if let Some((_, action)) = due {
            action(self);
        }
        self.take_nmis();
    }

    fn read_register(&self, msr: u32) -> u64 {
        let core = self.core();
        match msr {
            0x1B => 0x800 | u64::from(core.x2apic) << 10,
            // APIC ids differ from the kernel's indices.
            0x802 => (self.current.get() as u64 * 2) << if core.x2apic { 0 } else { 24 },
            0x803 => 0x5_0014,
            0x80F => 0x1FF,
            0x830 => u64::from(core.send_pending) << 12,
            0x831 if !core.x2apic => core.command_high.into(),
            0x834 => core.part.pmu.as_ref().map_or(0, |pmu| pmu.lvtpc().into()),
            _ => core.part.read(msr),
        }
    }

    fn write_register(&self, msr: u32, value: u64) {
        let mut core = self.core();
        core.writes
            .iter_mut()
            .for_each(|log| log.push((msr, value)));
        match msr {
            0x830 => {
                assert!(!core.send_pending, "a command overwrites another");
                assert_eq!(value as u32, 0x4400, "not an NMI to one CPU");
                let id = match core.x2apic {
                    true => value >> 32,
                    false => u64::from(core.command_high >> 24),
                };
                assert_eq!(id % 2, 0, "no CPU has APIC id {id}");
                drop(core);
                self.on(id as usize / 2, || self.nmi());
            }
            0x831 if !core.x2apic => core.command_high = value as u32,
            0x834 if core.ignores_rearming && core.nmis > 0 => {}
            0x834 => core
                .part
                .pmu
                .iter_mut()
                .for_each(|pmu| pmu.set_lvtpc(value as u32)),
            _ => core.part.write(msr, value),
        }
    }
}

impl Handle {
    fn machine(&self) -> Rc<Machine> {
        self.0.upgrade().unwrap()
    }

    /// One access, with a point for NMIs on each side.
    fn access<R>(&self, access: impl FnOnce(&Machine) -> R) -> R {
        let machine = self.machine();
        machine.idle(machine.ticks_per_access.get());
        machine.spend_in_driver();
        machine.pass_point();
        let result = access(&machine);
        machine.pass_point();
        result
    }

    fn msr(&self, msr: u32) -> u32 {
        let is_reachable = msr >> 8 != 8 || self.machine().core().x2apic;
        assert!(is_reachable, "#GP: MSR {msr:#x} outside x2APIC mode");
        msr
    }

    fn mapped(&self, register: NonNull<u32>) -> u32 {
        let offset = register.addr().get() - APIC_PAGE;
        assert!(offset < 0x540 && !self.machine().core().x2apic);
        0x800 + offset as u32 / 16
    }
}

// SAFETY: a machine and its handles never leave the thread of their test.
unsafe impl Sync for Handle {}

// SAFETY: each method acts on the simulation, and panics only to fail a test.
unsafe impl Hardware for Handle {
    fn cpuid(&self, eax: u32, ecx: u32, edx: u32) -> [u32; 4] {
        self.access(|machine| {
            let mut answer = machine.core().part.cpuid(eax, ecx, edx);
            if eax == 1 {
                // The initial APIC id.
                answer[1] = answer[1] & 0xFF_FFFF | (machine.current.get() as u32 * 2) << 24;
            }
            answer
        })
    }

    fn ticks(&self) -> u64 {
        self.access(|machine| machine.clock.get() + machine.core().skew)
    }

    unsafe fn read_msr(&self, msr: u32) -> u64 {
        self.access(|machine| machine.read_register(self.msr(msr)))
    }

    unsafe fn write_msr(&self, msr: u32, value: u64) {
        self.access(|machine| machine.write_register(self.msr(msr), value));
    }

    unsafe fn read_mmio(&self, register: NonNull<u32>) -> u32 {
        self.access(|machine| machine.read_register(self.mapped(register)) as u32)
    }

    unsafe fn write_mmio(&self, register: NonNull<u32>, value: u32) {
        self.access(|machine| machine.write_register(self.mapped(register), value.into()));
    }

    unsafe fn read_code(&self, address: usize, registers: &Registers) -> Option<usize> {
        let page = registers.instruction_pointer >> 12;
        assert_eq!((address >> 12, registers.code_segment & 3), (page, 0));
        // Each word of code holds its own address.
        self.machine().has_code.get().then_some(address)
    }

    /// No device answers.
    unsafe fn read_port(&self, _: u16) -> u8 {
        0xFF
    }

    unsafe fn write_port(&self, _: u16, _: u8) {}

    unsafe fn disable_interrupts(&self) -> bool {
        self.access(|machine| std::mem::take(&mut machine.core().interrupts_on))
    }

    unsafe fn enable_interrupts(&self) {
        self.access(|machine| machine.core().interrupts_on = true);
    }
}

fn find(
    stacks: &[(Range<usize>, Privilege)],
    address: usize,
    wanted: Privilege,
) -> Option<Range<usize>> {
    let holds =
        |(range, privilege): &&(Range<usize>, _)| *privilege == wanted && range.contains(&address);
    stacks.iter().find(holds).map(|(range, _)| range.clone())
}

// SAFETY: tests vouch only for memory that they keep alive.
unsafe impl Kernel for Handle {
    fn cpu(&self) -> usize {
        let machine = self.machine();
        machine.pass_point();
        machine.current.get()
    }

    fn stack(&self, address: usize, privilege: Privilege) -> Option<Range<usize>> {
        find(&self.machine().stacks.borrow().bounded, address, privilege)
    }

    fn read_word(&self, address: usize, privilege: Privilege) -> Option<usize> {
        assert!(address.is_multiple_of(size_of::<usize>()));
        find(
            &self.machine().stacks.borrow().through_reader,
            address,
            privilege,
        )?;
        // SAFETY: the word is aligned, and within memory that the test keeps alive.
        Some(unsafe { *std::ptr::with_exposed_provenance(address) })
    }

    fn user_registers(&self) -> Option<Registers> {
        self.machine().stacks.borrow().user_registers
    }
}
