//! Reads what is legible in a damaged journal, for an owner with no peer to refill from.
//!
//! It goes by the segment files alone. So records come without their indexes, some come twice, and
//! those that were cut or dropped can be among them: the owner must tell which count.

use std::{collections::BTreeSet, io::ErrorKind, path::Path};

use caplab_env::Env;

use crate::{
    Error, Record,
    group::{Place, SECTOR, Sectors},
};

/// The numbers of the segments in `directory`, in use or set aside, from the oldest.
pub async fn segments(env: &Env, directory: &Path) -> Result<BTreeSet<u64>, Error> {
    let names = env.disk().list(directory).await;
    let number = |name: &String| {
        let name = name.strip_suffix(".aside").unwrap_or(name);
        name.strip_suffix(".segment")?.parse().ok()
    };
    Ok(names
        .map_err(Error::at(directory))?
        .iter()
        .filter_map(number)
        .collect())
}

/// The records of one of those segments that are intact or that parity mends, in order.
pub async fn records(env: &Env, directory: &Path, segment: u64) -> Result<Vec<Record>, Error> {
    let path = crate::directory::segment_path(directory, segment);
    let bytes = match env.disk().read(&path).await {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            env.disk().read(path.with_added_extension("aside")).await
        }
        outcome => outcome,
    };
    let bytes = bytes.map_err(Error::at(&path))?;
    let (mut records, mut sector, end) = (Vec::new(), 0, (bytes.len() / SECTOR) as u32);
    let sectors = Sectors::at(bytes, Place { segment, sector });
    while sector < end {
        let group = sectors.group(sector);
        sector = group.as_ref().map_or(sector + 1, |it| it.end);
        records.extend(group.into_iter().flat_map(|it| it.records));
    }
    Ok(records)
}
