leave_one_out:
  function: recon.losses.leave_one_out.leave_one_out
  weight: 1.0
