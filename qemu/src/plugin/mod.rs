//! The QEMU plugin: gives each virtual CPU a [`Pmu`](crate::Pmu), and feeds it what the guest does.

mod access;
mod apic;
mod callbacks;
mod clock;
mod cpu;
mod data;
mod extended_apic;
mod flow;
mod guest;
mod lease;
mod outside;
mod precise;
mod probes;
mod qemu;
mod rewind;
mod shared_thread;
mod site;
mod split;
mod svm;
mod tagged;
mod trail;
mod translate;

use std::collections::BTreeSet;
use std::ffi::{CStr, c_char, c_int};
use std::fmt::Display;
use std::io::{self, Write};
use std::sync::{Mutex, OnceLock};
use std::{fs, slice};

use crate::machine::options::Options;
use crate::machine::report;
use probes::Probes;
use qemu::*;

/// The most CPUs that a message-signalled interrupt can address.
const MAX_CPUS: usize = 256;

static PLUGIN: OnceLock<(PluginId, Options)> = OnceLock::new();

fn options() -> &'static Options {
    &PLUGIN.get().expect("the plugin is installed").1
}

fn say(message: impl Display) {
    // One write keeps the line whole. If standard error is closed there is nobody to tell.
    let _ = io::stderr().write_all(format!("barepmc-vpmu: {message}\n").as_bytes());
}

/// Warns, unless the same has been said before or the guest has caused a flood of warnings.
fn warn_once(message: String) {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    const MOST: usize = 16;
    let mut said = SAID.lock().unwrap();
    if said.len() < MOST && said.insert(message.clone()) {
        say(format_args!("warning: {message}"));
        if said.len() == MOST {
            say("further warnings are not shown");
        }
    }
}

#[unsafe(export_name = "qemu_plugin_version")]
static VERSION: c_int = API_VERSION;

/// # Safety
///
/// `info` must hold a C string, and `argv` must point to `argc` of them.
#[unsafe(no_mangle)]
unsafe extern "C" fn qemu_plugin_install(
    id: PluginId,
    info: &Info,
    argc: c_int,
    argv: *const *const c_char,
) -> c_int {
    let text = |pointer: &*const c_char| {
        // SAFETY: the caller passes C strings.
        unsafe { CStr::from_ptr(*pointer) }
            .to_string_lossy()
            .into_owned()
    };
    let arguments = match argc {
        0 => &[],
        // SAFETY: the caller passes `argc` pointers.
        _ => unsafe { slice::from_raw_parts(argv, argc as usize) },
    };
    let arguments: Vec<_> = arguments.iter().map(text).collect();
    match install(id, info, &text(&info.target_name), &arguments) {
        Ok(()) => 0,
        Err(problem) => {
            say(problem);
            1
        }
    }
}

fn install(id: PluginId, info: &Info, target: &str, arguments: &[String]) -> Result<(), String> {
    if !info.system_emulation || !matches!(target, "x86_64" | "i386") {
        return Err("this plugin needs qemu-system-x86_64 or qemu-system-i386".into());
    }
    if info.max_cpus as usize > MAX_CPUS {
        return Err(format!(
            "at most {MAX_CPUS} CPUs can have a PMU: lower -smp"
        ));
    }
    let options = Options::parse(arguments.iter().map(String::as_str))?;
    if options.needs_turns {
        shared_thread::check_qemu()?;
    }
    // A path that cannot be written should fail before the run, not after it.
    write_report(&options)?;
    let tool = options.tool;
    let installed = PLUGIN.set((id, options));
    installed.map_err(|_| "the plugin can be loaded only once")?;
    if let Some(sockets) = tool {
        outside::connect(sockets, info.cpus as u16)?;
    }
    // The clocks must exist before the CPUs, so that QEMU makes room for each of them.
    clock::Clock::entry(clock::Word::Ticks);
    register(id as UserData);
    Ok(())
}

extern "C" fn register(id: UserData) {
    let id = id as PluginId;
    Probes::install_requested();
    qemu_plugin_register_vcpu_init_cb(id, cpu::create, 0);
    qemu_plugin_register_vcpu_tb_trans_cb(id, translate::instrument, 0);
    qemu_plugin_register_vcpu_discon_cb(id, Discontinuity::Raised, callbacks::raised, 0);
    qemu_plugin_register_vcpu_discon_cb(id, Discontinuity::Delivered, callbacks::delivered, 0);
    qemu_plugin_register_atexit_cb(id, at_exit, 0);
}

/// Has QEMU drop all translations and callbacks, and then call [`register`].
fn retranslate() {
    let &(id, _) = PLUGIN.get().expect("the plugin is installed");
    qemu_plugin_reset(id, register, id as UserData);
}

extern "C" fn at_exit(_: UserData) {
    outside::finish();
    write_report(options()).unwrap_or_else(say);
}

fn write_report(options: &Options) -> Result<(), String> {
    let Some(path) = &options.report else {
        return Ok(());
    };
    let json = report::to_json(options.model.name, &cpu::all_totals());
    fs::write(path, json).map_err(|error| format!("cannot write {}: {error}", path.display()))
}
