leave_one_out:
  _target_: recon.losses.term.LossTerm
  function: recon.losses.leave_one_out.leave_one_out
  weight: 1.0
