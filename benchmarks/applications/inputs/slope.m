doses = csvread("doses.csv", 1, 0);
slope = doses(:, 1) \ doses(:, 2);
disp(slope)
