"""Jobs timed beside their peers. Importing a module registers its jobs."""
