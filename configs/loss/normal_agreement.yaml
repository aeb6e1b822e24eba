normal_agreement:
  _target_: recon.losses.term.LossTerm
  function: recon.losses.leave_one_out.normal_agreement
  weight: 0.3
