//! `--real`, which needs the feature of that name.

#[cfg(feature = "real")]
pub(super) use self::present::*;

#[cfg(not(feature = "real"))]
pub(super) use self::absent::*;

#[cfg(feature = "real")]
mod present {
    use caplab_core::{RealError, RealServers, Run, Scenario};

    use crate::cli::Error;

    fn servers(replaced: &[(String, String)]) -> Result<RealServers, Error> {
        let ours = RealServers::new(std::env::current_exe()?.with_file_name("caplabd"));
        Ok((replaced.iter()).fold(ours, |all, (service, command)| {
            all.replace(service, command)
        }))
    }

    pub(crate) fn run(
        scenario: &Scenario,
        seed: u64,
        replaced: &[(String, String)],
    ) -> Result<Run, Error> {
        Ok(scenario.run_real(seed, &servers(replaced)?)?)
    }

    #[cfg(feature = "programs")]
    pub(crate) fn sweep(
        sweep: &caplab_core::Sweep,
        progress: impl FnMut(&caplab_core::SweepResult),
    ) -> Result<caplab_core::SweepResult, Error> {
        Ok(sweep.run_real(&servers(&[])?, progress)?)
    }

    pub(crate) fn is_interruption(error: &Error) -> bool {
        matches!(error.downcast_ref(), Some(RealError::Interrupted))
    }
}

#[cfg(not(feature = "real"))]
mod absent {
    use caplab_core::{Run, Scenario};

    use crate::cli::Error;

    const ADVICE: &str = "--real needs caplab's feature `real`; add it in Cargo.toml";

    pub(crate) fn run(_: &Scenario, _: u64, _: &[(String, String)]) -> Result<Run, Error> {
        Err(ADVICE.into())
    }

    #[cfg(feature = "programs")]
    pub(crate) fn sweep(
        _: &caplab_core::Sweep,
        _: impl FnMut(&caplab_core::SweepResult),
    ) -> Result<caplab_core::SweepResult, Error> {
        Err(ADVICE.into())
    }

    pub(crate) fn is_interruption(_: &Error) -> bool {
        false
    }
}
