//! The entry stub, entered in ring 3 from a frame made by hand: IRET may return to the same ring.
//! The host's target has SSE, so this is also the form of the stub that saves it.
#![cfg(target_arch = "x86_64")]

use std::{arch::asm, sync::Mutex};

use barepmc::Registers;

static SEEN: Mutex<Option<Registers>> = Mutex::new(None);

barepmc::nmi_entry!(entry, handle);

/// Under the name that a kernel is likeliest to choose, which the macro must not hide.
fn handle(registers: &Registers) {
    *SEEN.lock().unwrap() = Some(*registers);
    // SAFETY: it changes only registers that a call may change.
    unsafe {
        asm!(
            ".irp register, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11",
            r"xor \register, \register",
            ".endr",
            "pxor xmm0, xmm0; pxor xmm15, xmm15",
            clobber_abi("sysv64"),
        );
    }
}

#[test]
fn the_stub_passes_the_interrupted_state_and_restores_every_register() {
    let mut words: [usize; 9] = std::array::from_fn(|index| index + 1);
    let mut vectors = [1.5_f64, 2.5];
    let (stack, resumed, frame): (usize, usize, usize);
    // SAFETY: the frame is the one that a CPU pushes, and leads back to the label with the same stack.
    unsafe {
        asm!(
            "mov r12, rsp; lea r13, [rip + 2f]; and rsp, -16",
            "mov r14, ss; push r14; push r12; pushfq; mov r14, cs; push r14; push r13",
            "jmp {entry}",
            "2: mov r14, rbp",
            entry = sym entry,
            out("r12") stack, out("r13") resumed, out("r14") frame,
            inout("rax") words[0], inout("rcx") words[1], inout("rdx") words[2],
            inout("rsi") words[3], inout("rdi") words[4], inout("r8") words[5],
            inout("r9") words[6], inout("r10") words[7], inout("r11") words[8],
            inout("xmm0") vectors[0], inout("xmm15") vectors[1],
        );
    }
    assert_eq!((words, vectors), ([1, 2, 3, 4, 5, 6, 7, 8, 9], [1.5, 2.5]));
    let seen = SEEN.lock().unwrap().unwrap();
    assert_eq!(
        (
            seen.stack_pointer,
            seen.instruction_pointer,
            seen.frame_pointer
        ),
        (stack, resumed, frame)
    );
    assert_eq!(seen.code_segment & 3, 3);
}
