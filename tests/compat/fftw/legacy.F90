! Calls every planner of FFTW's legacy Fortran interface, and some of its Fortran 2003 one, and
! prints the results. The test compares FFTW's with ours.
#ifdef SINGLE
#define F(name) sfftw_/**/name
#define C(name) fftwf_/**/name
#define KIND c_float
#else
#define F(name) dfftw_/**/name
#define C(name) fftw_/**/name
#define KIND c_double
#endif
module calls
  use iso_c_binding
  implicit none
  include 'fftw3.f03'
  integer, parameter :: room = 400, fast = FFTW_ESTIMATE
  integer(8) :: p
  real(KIND) :: x(room), y(room), u(room), v(room)
  complex(KIND) :: z(room), w(room)
contains
  subroutine fill
    integer :: i
    x = [(sin(real(mod(i * i, 1009))), i = 1, room)]
    u = x(room:1:-1)
    z = cmplx(x, u, KIND)
    y = 7
    v = 7
    w = 7
  end subroutine

  subroutine show
    print *, y, v, real(w), aimag(w)
    call fill
  end subroutine

  subroutine finish
    if (p == 0) error stop 'no plan'
    call F(execute)(p)
    call show
    call F(destroy_plan)(p)
  end subroutine

  subroutine write_letter(letter, unit)
    character :: letter
    integer :: unit
    write (unit) letter
  end subroutine

  subroutine read_letter(letter, unit)
    integer :: letter, unit, status
    character :: got
    read (unit, iostat=status) got
    letter = merge(ichar(got), -1, status == 0)
  end subroutine
end module

program legacy
  use calls
  implicit none
  integer, parameter :: n(2) = [6, 5], wide(2) = [8, 7], half(2) = [5, 6]
  integer, parameter :: is(2) = [1, 7], os(2) = [8, 1], kinds(2) = [FFTW_REDFT10, FFTW_RODFT01]
  integer, parameter :: three(1) = 3, apart(1) = 60
  integer :: ok, unit
  character(4096) :: path
  real(8) :: counts(3)
  type(c_ptr) :: plan

  call F(init_threads)(ok)
  call F(plan_with_nthreads)(2)
  call F(planner_nthreads)(unit)
  if (ok == 0 .or. unit /= 2) error stop 'threads'
  call fill

  call F(plan_dft)(p, 2, n, z, w, FFTW_FORWARD, fast); call finish
  call F(plan_dft_1d)(p, 7, z, w, FFTW_BACKWARD, fast); call finish
  call F(plan_dft_2d)(p, 4, 3, z, w, FFTW_FORWARD, fast); call finish
  call F(plan_dft_3d)(p, 4, 3, 5, z, w, FFTW_BACKWARD, fast); call finish
  call F(plan_many_dft)(p, 2, n, 3, z, wide, 1, 60, w, n, 3, 1, FFTW_FORWARD, fast); call finish
  call F(plan_guru_dft)(p, 2, n, is, os, 1, three, apart, apart, z, w, FFTW_BACKWARD, fast)
  call F(execute_dft)(p, z(21), w(41)); call show; call finish
  call F(plan_guru_split_dft)(p, 2, n, is, os, 1, three, apart, apart, x, u, y, v, fast)
  call F(execute_split_dft)(p, x(17), u(17), y(33), v(33)); call show; call finish

  call F(plan_dft_r2c)(p, 2, n, x, w, fast); call finish
  call F(plan_dft_r2c_1d)(p, 7, x, w, fast); call finish
  call F(plan_dft_r2c_2d)(p, 4, 3, x, w, fast); call finish
  call F(plan_dft_r2c_3d)(p, 4, 3, 5, x, w, fast); call finish
  call F(plan_many_dft_r2c)(p, 2, n, 3, x, wide, 1, 60, w, half, 3, 1, fast); call finish
  call F(plan_guru_dft_r2c)(p, 2, n, is, os, 1, three, apart, apart, x, w, fast)
  call F(execute_dft_r2c)(p, x(17), w(41)); call show; call finish
  call F(plan_guru_split_dft_r2c)(p, 2, n, is, os, 1, three, apart, apart, x, y, v, fast)
  call F(execute_split_dft_r2c)(p, x(17), y(33), v(33)); call show; call finish

  call F(plan_dft_c2r)(p, 2, n, z, y, fast); call finish
  call F(plan_dft_c2r_1d)(p, 7, z, y, fast); call finish
  call F(plan_dft_c2r_2d)(p, 4, 3, z, y, fast); call finish
  call F(plan_dft_c2r_3d)(p, 4, 3, 5, z, y, fast); call finish
  call F(plan_many_dft_c2r)(p, 2, n, 3, z, half, 3, 1, y, wide, 1, 60, fast); call finish
  call F(plan_guru_dft_c2r)(p, 2, n, is, os, 1, three, apart, apart, z, y, fast)
  call F(execute_dft_c2r)(p, z(21), y(33)); call show; call finish
  call F(plan_guru_split_dft_c2r)(p, 2, n, is, os, 1, three, apart, apart, x, u, y, fast)
  call F(execute_split_dft_c2r)(p, x(17), u(17), y(33)); call show; call finish

  call F(plan_r2r)(p, 2, n, x, y, kinds, fast); call finish
  call F(plan_r2r_1d)(p, 7, x, y, FFTW_DHT, fast); call finish
  call F(plan_r2r_2d)(p, 4, 3, x, y, FFTW_R2HC, FFTW_REDFT00, fast); call finish
  call F(plan_r2r_3d)(p, 4, 3, 5, x, y, FFTW_HC2R, FFTW_RODFT11, FFTW_REDFT01, fast); call finish
  call F(plan_many_r2r)(p, 2, n, 3, x, wide, 1, 60, y, n, 3, 1, kinds, fast); call finish
  call F(plan_guru_r2r)(p, 2, n, is, os, 1, three, apart, apart, x, y, kinds, fast)
  call F(flops)(p, counts(1), counts(2), counts(3))
  call F(estimate_cost)(counts(3), p)
  if (any(counts <= 0)) error stop 'costs'
  call F(execute_r2r)(p, x(17), y(33)); call show; call finish

  plan = C(plan_dft_r2c_2d)(5, 6, x, w, fast)
  call fill
  call C(execute_dft_r2c)(plan, x, w); call show
  call C(destroy_plan)(plan)
  plan = C(plan_guru_split_dft)(1, [C(iodim)(12, 1, 2)], 1, [C(iodim)(2, 20, 1)], x, u, y, v, fast)
  call fill
  call C(execute_split_dft)(plan, x, u, y, v); call show
  call C(destroy_plan)(plan)

  ! FFTW leaves what it has learnt in the file, and a later run writes that again.
  call get_command_argument(1, path)
  open (newunit=unit, file=path, access='stream')
  call F(import_wisdom)(ok, read_letter, unit)
  close (unit, status='delete')
  open (newunit=unit, file=path, access='stream')
  call F(export_wisdom)(write_letter, unit)
  close (unit)
  call F(cleanup_threads)
end program
