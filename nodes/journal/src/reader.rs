//! Reads records back from a segment.

use std::{
    cell::OnceCell,
    io::ErrorKind::{NotFound, UnexpectedEof},
    rc::Rc,
};

use futures::future::LocalBoxFuture;

use crate::{
    Damage, Error, Record,
    directory::segment_path,
    group::{Place, SECTOR, Sectors},
    instruments::{DAMAGE, DISK_READ},
    writer::Writer,
};

pub(crate) type Reading = LocalBoxFuture<'static, Result<Vec<Record>, Error>>;

/// Reads whole groups, about `max_bytes` of them, and gives their records from `from` on. Those
/// through `written` must be on disk, and no later one is given.
pub(crate) fn read(writer: &mut Writer, from: u64, written: u64, max_bytes: usize) -> Reading {
    let after = writer.segments.partition_point(|it| it.entry.first <= from);
    let segment = &writer.segments[after - 1];
    let successor = writer.segments.get(after);
    let last = successor.map_or(written, |it| written.min(it.entry.first - 1));

    let first = |group: &(u32, u32)| segment.entry.first + u64::from(group.0);
    let later = segment.groups.partition_point(|it| first(it) <= from);
    let group = &segment.groups[later - 1];
    let (mut index, start) = (first(group), group.1);
    let beyond =
        |it: &&(u32, u32)| first(it) > last || (it.1 - start) as usize * SECTOR >= max_bytes;
    let stop = segment.groups[later..].iter().find(beyond);
    let end = stop.map_or(segment.end, |group| group.1);

    let place = Place {
        segment: segment.entry.number,
        sector: start,
    };
    let same = writer.last_read.take().filter(|it| it.0 == place.segment);
    let open = same.unwrap_or_else(|| {
        let written = writer.file.clone().filter(|_| successor.is_none());
        Rc::new((
            place.segment,
            written.map(OnceCell::from).unwrap_or_default(),
        ))
    });
    writer.last_read = Some(open.clone());
    let (env, directory) = (writer.env.clone(), writer.directory.clone());
    env.instruments().probe(&DISK_READ);
    Box::pin(async move {
        let path = || segment_path(&directory, place.segment);
        let fetch = async {
            let file = match open.1.get() {
                Some(file) => file,
                None => {
                    let file = env.disk().open(path()).await?;
                    open.1.get_or_init(|| file)
                }
            };
            let length = (end - start) as usize * SECTOR;
            file.read_at(u64::from(start) * SECTOR as u64, length).await
        };
        let bytes = match fetch.await {
            Err(error) if matches!(error.kind(), NotFound | UnexpectedEof) => Default::default(),
            outcome => outcome.map_err(|cause| Error::at(&path())(cause))?,
        };
        let sectors = Sectors::at(bytes, place);
        let (mut records, mut sector) = (Vec::new(), start);
        while sector < end {
            let Some(group) = sectors.group(sector).filter(|group| !group.mended) else {
                env.instruments().probe(&DAMAGE);
                return Err(Damage {
                    path: path(),
                    index,
                }
                .into());
            };
            for record in group.records {
                if (from..=last).contains(&index) {
                    records.push(record);
                }
                index += 1;
            }
            sector = group.end;
        }
        Ok(records)
    })
}
