"""The process pool.

    reactor                     pool threads              worker process
    -------                     ------------              --------------
    facts, reach: what a
      callback can touch
    loan: its current values
    client: pack the job  --->  pool: queue, send   --->  worker: receive
                                                          standin: a spider made of the loan
    client: lend more     <-->  pool: pass it on    <-->  job: run the callback
                                                          capture: logs, prints, warnings
                                                          watch: did it change the loan?
    client: unpack        <---  pool: or retry      <---  wire: pickle the recording

docs/architecture.md gives the reasons.
"""
