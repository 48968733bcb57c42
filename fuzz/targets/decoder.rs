#![cfg_attr(fuzzing, no_main)]

barepmc_fuzz::target!(barepmc_fuzz::decoder::check);
