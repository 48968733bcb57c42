//! Preemptive tasks. A task moves on to the next CPU after every turn, so migration is certain.
//!
//! Whatever may wait for a lock happens between turns, outside any task, so that a task's
//! instruction count does not depend on what the other CPUs are doing.

use core::ptr::{self, null_mut};
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicPtr, AtomicUsize};

use barepmc::Task;
use spin::{Once, mutex::SpinMutex};

use crate::arch::{self, TrapFrame, descriptors};
use crate::memory::{self, STACK_SIZE};
use crate::profiler::{self, PROFILER};
use crate::smp::{self, MAX_CPUS};
use crate::{apic, current_cpu};

pub(crate) const MAX_TASKS: usize = 16;

/// What a task runs.
#[derive(Clone, Copy)]
pub struct Program {
    /// The task's name.
    pub name: &'static str,
    /// Its first function. It ends by a system call.
    pub entry: extern "C" fn(usize) -> !,
    /// The argument of that function.
    pub argument: usize,
    /// Whether it runs in ring 3.
    pub user: bool,
    /// What its `Spawn` system call starts.
    pub child: Option<&'static Program>,
}

/// Why a task gave up its CPU.
#[derive(Clone, Copy)]
pub(crate) enum Reason {
    Yield,
    Spawn,
    Park,
    Exit,
}

// A slot's state is one of these, or the index of the CPU that is to run it next.
const FREE: usize = usize::MAX;
const HELD: usize = usize::MAX - 1;
const PARKED: usize = usize::MAX - 2;

struct Slot {
    state: AtomicUsize,
    /// Locked only by the CPU that holds the slot.
    task: SpinMutex<Option<(Program, Task)>>,
    /// The top of its kernel stack. Its user stack lies below that one.
    stack: Once<usize>,
    saved_sp: AtomicUsize,
    reason: SpinMutex<Reason>,
    /// The registers of ring 3, while the task is in the kernel.
    user_frame: AtomicPtr<TrapFrame>,
}

struct Cpu {
    running: AtomicPtr<Slot>,
    scheduler_sp: AtomicUsize,
}

static SLOTS: [Slot; MAX_TASKS] = [const {
    Slot {
        state: AtomicUsize::new(FREE),
        task: SpinMutex::new(None),
        stack: Once::new(),
        saved_sp: AtomicUsize::new(0),
        reason: SpinMutex::new(Reason::Yield),
        user_frame: AtomicPtr::new(null_mut()),
    }
}; MAX_TASKS];
static CPUS: [Cpu; MAX_CPUS] = [const {
    Cpu {
        running: AtomicPtr::new(null_mut()),
        scheduler_sp: AtomicUsize::new(0),
    }
}; MAX_CPUS];
/// How many tasks have neither exited nor parked.
static RUNNABLE: AtomicUsize = AtomicUsize::new(0);
static LAST_ID: AtomicUsize = AtomicUsize::new(0);

impl Slot {
    fn claim(&self, state: usize) -> bool {
        self.state
            .compare_exchange(state, HELD, SeqCst, SeqCst)
            .is_ok()
    }

    fn task(&self) -> (Program, Task) {
        self.task.lock().expect("a held slot has a task")
    }

    fn stack_top(&self) -> usize {
        *self.stack.call_once(|| memory::allocate_stacks(2))
    }

    fn hand_to(&self, cpu: usize) {
        let cpu = cpu % smp::cpu_count();
        self.state.store(cpu, SeqCst);
        if cpu != current_cpu() {
            smp::wake(cpu);
        }
    }
}

#[inline]
fn running() -> Option<&'static Slot> {
    // SAFETY: the pointer is null or points into `SLOTS`.
    unsafe { CPUS.get(current_cpu())?.running.load(Relaxed).as_ref() }
}

/// Adds a task. Ids count up from 1.
pub fn spawn(program: Program, parent: Task) -> Task {
    let slot = SLOTS
        .iter()
        .find(|slot| slot.claim(FREE))
        .expect("too many tasks");
    let id = LAST_ID.fetch_add(1, Relaxed) + 1;
    let task = PROFILER.task_spawned(id as u64, program.name, parent);
    *slot.task.lock() = Some((program, task));
    slot.user_frame.store(null_mut(), Relaxed);
    // SAFETY: the stack is the slot's own, and its last task has left it.
    slot.saved_sp.store(
        unsafe { arch::prepare_stack(slot.stack_top(), start_task) },
        Relaxed,
    );
    RUNNABLE.fetch_add(1, SeqCst);
    slot.hand_to(id);
    task
}

extern "C" fn start_task() -> ! {
    let slot = running().expect("a task runs");
    let (program, _) = slot.task();
    if program.user {
        // SAFETY: the lower of the slot's two stacks is unused, and `give_turn` has set the upper.
        unsafe {
            arch::enter_ring_3(
                program.entry,
                program.argument,
                slot.stack_top() - STACK_SIZE,
            )
        }
    }
    arch::enable_interrupts();
    (program.entry)(program.argument)
}

/// Makes the parked tasks runnable again.
pub fn resume_parked() {
    for (index, slot) in SLOTS.iter().enumerate() {
        if slot.claim(PARKED) {
            RUNNABLE.fetch_add(1, SeqCst);
            slot.hand_to(index);
        }
    }
}

/// Runs tasks on every CPU until all have exited or parked.
pub fn run() {
    smp::on_every_cpu(|| {
        let cpu = current_cpu();
        let finished = || RUNNABLE.load(SeqCst) == 0;
        while !finished() {
            for slot in SLOTS.iter().filter(|slot| slot.claim(cpu)) {
                give_turn(slot, cpu);
                profiler::pump();
            }
            arch::sleep_until(|| {
                finished() || SLOTS.iter().any(|slot| slot.state.load(SeqCst) == cpu)
            });
        }
    });
}

/// Runs one task to its end on this CPU, while no other runs.
pub(crate) fn run_here(program: Program) {
    spawn(program, Task::NONE);
    while RUNNABLE.load(SeqCst) != 0 {
        for slot in &SLOTS {
            let state = slot.state.load(SeqCst);
            if state < MAX_CPUS && slot.claim(state) {
                give_turn(slot, current_cpu());
            }
        }
    }
}

fn give_turn(slot: &'static Slot, cpu: usize) {
    let (program, task) = slot.task();
    arch::disable_interrupts();
    descriptors::set_kernel_stack(slot.stack_top());
    apic::start_tick();
    PROFILER.task_switched(task);
    CPUS[cpu]
        .running
        .store(ptr::from_ref(slot).cast_mut(), Relaxed);
    // SAFETY: this CPU holds the slot, whose task left this stack pointer. Interrupts are off.
    unsafe { arch::switch_stacks(CPUS[cpu].scheduler_sp.as_ptr(), slot.saved_sp.load(Relaxed)) };
    CPUS[cpu].running.store(null_mut(), Relaxed);
    PROFILER.task_switched(Task::NONE);
    apic::stop_timer();
    arch::enable_interrupts();

    let reason = *slot.reason.lock();
    match reason {
        Reason::Yield => slot.hand_to(cpu + 1),
        Reason::Spawn => {
            spawn(
                *program.child.expect("the task has no child to start"),
                task,
            );
            slot.hand_to(cpu + 1);
        }
        Reason::Park => set_aside(slot, PARKED),
        Reason::Exit => {
            PROFILER.task_exited(task);
            set_aside(slot, FREE);
        }
    }
}

fn set_aside(slot: &Slot, state: usize) {
    slot.state.store(state, SeqCst);
    if RUNNABLE.fetch_sub(1, SeqCst) == 1 {
        (0..smp::cpu_count()).for_each(smp::wake);
    }
}

/// Ends the running task's turn. Interrupts must be off.
pub(crate) fn leave(reason: Reason) {
    let slot = running().expect("a system call came from outside any task");
    *slot.reason.lock() = reason;
    // SAFETY: `give_turn` on this CPU waits at this stack pointer. Interrupts are off.
    unsafe {
        arch::switch_stacks(
            slot.saved_sp.as_ptr(),
            CPUS[current_cpu()].scheduler_sp.load(Relaxed),
        )
    };
}

/// Ends the running task's turn, if there is one. Interrupts must be off.
pub(crate) fn preempt() {
    if running().is_some() {
        leave(Reason::Yield);
    }
}

/// Notes that the running task has come in from ring 3, or is about to go back.
pub(crate) fn set_user_frame(frame: Option<&TrapFrame>) {
    if let Some(slot) = running() {
        slot.user_frame
            .store(frame.map_or(ptr::null(), ptr::from_ref).cast_mut(), SeqCst);
    }
}

/// Reads the registers that the running task left in ring 3.
#[inline]
pub(crate) fn with_user_frame<T>(read: impl FnOnce(&TrapFrame) -> T) -> Option<T> {
    // SAFETY: the frame lies on the running task's stack until `set_user_frame` withdraws it.
    unsafe { running()?.user_frame.load(Relaxed).as_ref() }.map(read)
}
