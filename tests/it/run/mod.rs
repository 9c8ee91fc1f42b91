//! `run`, `check`, `example`, `compare` and `import ns3`.

mod closed_forms;
mod compare;
mod defaults;
mod failures;
mod findings;
mod infiniband;
mod input;
mod keeping;
mod monitors;
mod ns3;
mod ns3_loaded;
mod output;
mod switch;
mod utilisation;

/// One flow of `size` from h0 to h1 through one switch at 100 Gb/s.
fn one_flow(size: &str) -> String {
    format!(
        "[topology]\nkind = 'star'\nhosts = 3\nrate = '100G'\ndelay = '1us'\n\
         [[traffic]]\npattern = 'flow'\nfrom = 'h0'\nto = 'h1'\nsize = '{size}'\n"
    )
}

/// Every other host of a star at 100 Gb/s sends `size` to h0.
fn incast(senders: u32, size: &str) -> String {
    format!(
        "topology = {{ kind = 'star', hosts = {}, rate = '100G' }}\ntraffic = [{{ pattern = 'incast', size = '{size}' }}]\n",
        senders + 1
    )
}
