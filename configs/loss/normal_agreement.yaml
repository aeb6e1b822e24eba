normal_agreement:
  function: recon.losses.leave_one_out.normal_agreement
  weight: 0.3
