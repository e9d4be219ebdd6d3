//! What a program learns without a system call: its auxiliary vector, `cpuid` and `rdtsc`.

use std::{
    arch::x86_64::{__cpuid_count, CpuidResult},
    collections::BTreeMap,
    sync::Mutex,
};

use syscalls::Sysno;

use super::{
    failure::{Outcome, refuse},
    host::{ARCH_SET_CPUID, SPARE_FILES, Vdso},
    thread::Thread,
};

const TICKS_PER_NANOSECOND: u64 = 2;

pub(super) fn vdso_path() -> String {
    format!("{SPARE_FILES}/vdso")
}

impl Thread {
    /// Gives a program that has not yet run our vDSO, and random bytes from the seed.
    pub(super) fn prepare_image(&self) -> Outcome<()> {
        let tracee = self.tracee();
        let injection = self.kernel.tracer.inject_into(tracee)?;
        let path = injection.stage(format!("{}\0", vdso_path()).as_bytes())?;
        let file = injection.call(Sysno::open, [path, libc::O_RDWR as u64, 0, 0, 0, 0])? as u64;
        let access = (libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC) as u64;
        let shared = libc::MAP_SHARED as u64;
        let vdso = injection.call(Sysno::mmap, [0, Vdso::BYTES, access, shared, file, 0])?;
        injection.call(Sysno::close, [file, 0, 0, 0, 0, 0])?;
        // Some processors cannot trap `cpuid`. Their guests then see the real one.
        injection.call(Sysno::arch_prctl, [ARCH_SET_CPUID, 0, 0, 0, 0, 0])?;
        injection.restore(tracee)?;
        if vdso < 0 {
            return refuse("started a program that could not be given the simulated clock");
        }
        self.process.vdso.set(vdso as u64);

        // The stack holds a count, the arguments, 0, the variables, 0, and then pairs up to a 0.
        let (top, mut words) = (tracee.registers()?.rsp, Vec::<u64>::new());
        let mut word = |index: usize| -> Outcome<u64> {
            while words.len() <= index {
                words.extend(tracee.read_page::<u64>(top + 8 * words.len() as u64)?);
            }
            Ok(words[index])
        };
        let mut index = word(0)? as usize + 2;
        while word(index)? != 0 {
            index += 1;
        }
        for index in (index + 1..).step_by(2) {
            match word(index)? {
                libc::AT_NULL => break,
                libc::AT_SYSINFO_EHDR => tracee.write(top + 8 * (index as u64 + 1), vdso)?,
                libc::AT_RANDOM => {
                    tracee.write_bytes(word(index + 1)?, &self.kernel.entropy(16))?
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Carries out the instruction that raised SIGSEGV, if it is one that was made to.
    pub(super) fn emulate_instruction(&self) -> Outcome<bool> {
        let tracee = self.tracee();
        if !tracee.has_faulted()? {
            return Ok(false);
        }
        let mut set = tracee.registers()?;
        let ticks = self.kernel.now() * TICKS_PER_NANOSECOND;
        let counter = [ticks & 0xffff_ffff, ticks >> 32];
        match tracee.read::<[u8; 3]>(set.rip) {
            Ok([0x0f, 0x31, _]) => ([set.rax, set.rdx], set.rip) = (counter, set.rip + 2),
            Ok([0x0f, 0x01, 0xf9]) => {
                ([set.rax, set.rdx], set.rcx, set.rip) = (counter, 0, set.rip + 3);
            }
            Ok([0x0f, 0xa2, _]) => {
                let CpuidResult { eax, ebx, ecx, edx } = cpuid(set.rax as u32, set.rcx as u32);
                [set.rax, set.rbx, set.rcx, set.rdx] = [eax, ebx, ecx, edx].map(u64::from);
                set.rip += 2;
            }
            _ => return Ok(false),
        }
        tracee.set_registers(set)?;
        Ok(true)
    }
}

/// The real answer, without the core's number and the instructions that bring in chance.
fn cpuid(leaf: u32, part: u32) -> CpuidResult {
    // In a virtual machine the instruction is slower than a stop.
    static KNOWN: Mutex<BTreeMap<(u32, u32), CpuidResult>> = Mutex::new(BTreeMap::new());

    let mut known = KNOWN.lock().expect("nothing panics with it");
    let mut answer = *known
        .entry((leaf, part))
        .or_insert_with(|| __cpuid_count(leaf, part));
    match (leaf, part) {
        (1, _) => {
            answer.ebx &= 0x00ff_ffff;
            answer.ecx &= !(1 << 30); // RDRAND
        }
        (7, 0) => {
            answer.ebx &= !(1 << 4 | 1 << 11 | 1 << 18); // HLE, RTM, RDSEED
            answer.ecx &= !(1 << 5 | 1 << 22); // WAITPKG, RDPID
        }
        (0xb | 0x1f | 0x8000_0026, _) => answer.edx = 0,
        (0x8000_001e, _) => (answer.eax, answer.ebx, answer.ecx) = (0, answer.ebx & 0xff00, 0),
        _ => {}
    }
    answer
}
